"""The plain Python loop, and comparisons with it."""

import dataclasses
import hashlib
import linecache
import warnings

import numpy as np


def define(source):
    """Run `source` as a notebook would, and give its globals."""
    name = f"<test-{hashlib.sha1(source.encode()).hexdigest()[:12]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {}
    exec(compile(source, name, "exec", dont_inherit=True), scope)
    return scope


def outcomes(function, *columns):
    """Each member's result, or its exception."""
    found = []
    with warnings.catch_warnings(action="ignore"):
        for member in zip(*(np.asarray(x).tolist() for x in columns), strict=True):
            try:
                found.append(function(*member))
            except Exception as error:
                found.append(error)
    return found


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [x for item in value for x in leaves(item)] if isinstance(value, tuple | list) else [value]
    )


def same(found, expected, ulps=0):
    """Equal in value and in the sign of a zero, or NaN on both sides."""
    if not isinstance(found, float):
        return not isinstance(expected, float) and found == expected
    if found != found or expected != expected:
        return found != found and expected != expected
    if found == expected:
        return not isinstance(expected, float) or np.signbit(found) == np.signbit(expected)
    return abs(found - expected) <= ulps * np.spacing(min(abs(found), abs(expected), 1e308))


def assert_matches_loop(batched, *columns, ulps=0, may_refuse=lambda *member: False):
    """Every member has the loop's result or exception, and a plain call raises the first."""
    expected = outcomes(batched.__wrapped__, *columns)
    result, status = batched.options(errors="status")(*columns)
    found = [np.asarray(x).tolist() for x in leaves(result)]
    members = list(zip(*(np.asarray(x).tolist() for x in columns), strict=True))
    ok = np.asarray(status.ok)
    for at, (member, wanted) in enumerate(zip(members, expected, strict=True)):
        if ok[at]:
            mine = [column[at] for column in found]
            assert not isinstance(wanted, Exception), (member, mine, wanted)
            pairs = zip(mine, leaves(wanted), strict=True)
            assert all(same(a, b, ulps) for a, b in pairs), (member, mine, wanted)
        elif isinstance(wanted, Exception) and not may_refuse(*member):
            assert repr(status.error(at)) == repr(wanted), (member, status.error(at), wanted)
        elif not may_refuse(*member):
            too_large = any(type(x) is int and not -(2**63) <= x < 2**63 for x in leaves(wanted))
            assert too_large and type(status.error(at)) is OverflowError, (
                member,
                status.error(at),
                wanted,
            )
    # Without the failed members, the packed code is the one that answers.
    good = [np.asarray(x)[ok] for x in columns]
    for again, column in zip(leaves(batched(*good)), leaves(result), strict=True):
        np.testing.assert_array_equal(again, np.asarray(column)[ok])
    if not ok.all():
        try:
            batched(*columns)
        except Exception as error:
            assert f"member {np.argmin(ok)} of" in error.__notes__[-1]
        else:
            raise AssertionError("a member failed, but the call did not raise")


def assert_close_to_loop(batched, *columns, rtol=1e-9, same_dtypes=False):
    """For programs on arrays, where no member fails and sums may be taken in any order."""
    members = zip(*(x.tolist() if x.ndim == 1 else x.copy() for x in columns), strict=True)
    with warnings.catch_warnings(action="ignore"):
        expected = [leaves(batched.__wrapped__(*member)) for member in members]
    before = [x.copy() for x in columns]
    for found, wanted in zip(leaves(batched(*columns)), zip(*expected, strict=True), strict=True):
        found, wanted = np.asarray(found), np.array(wanted)
        assert found.shape == wanted.shape and (found.dtype == wanted.dtype or not same_dtypes)
        tolerance = max(rtol, 1e-4 * (found.dtype == np.float32))
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    assert all(np.array_equal(a, b, equal_nan=True) for a, b in zip(columns, before, strict=True))
