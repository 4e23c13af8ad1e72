import numpy as np
import pytest
import scipy.special

from tests.reference import assert_close_to_loop, define

MATRIX = np.random.default_rng(5).normal(size=(4, 19))
UFUNCS = "sin cos tan arctan sinh tanh exp expm1 log log2 log1p sqrt cbrt floor ceil rint trunc"
UFUNCS += " sign square negative absolute isnan isinf isfinite signbit logical_not deg2rad"
PAIRS = (
    "add subtract multiply divide floor_divide remainder minimum maximum fmin fmax arctan2 hypot"
)
PAIRS += " copysign logaddexp heaviside less greater_equal not_equal logical_and logical_xor"
REDUCTIONS = "sum prod min max any all mean var std argmin argmax cumsum cumprod count_nonzero"
# `x` is float64 of shape (3, 4), `h` float32 and `k` int32 of shape (4,), and `n` is 0, 1 or 2.
EXPRESSIONS = {
    "ufuncs": [f"np.{name}({x})" for name in UFUNCS.split() for x in ("x", "h", "k", "x[0, n].item()")],
    "pairs": [f"np.{name}({x})" for name in PAIRS.split() for x in ("x, k", "h, 2", "k, n + 1")],
    "reductions": [f"np.{name}({x})" for name in REDUCTIONS.split() for x in ("x", "x, 0", "k", "x > 0, -1")],
    "operators": "x+h|h*2.5|k*n|k/2|k**2|k**(k&3)|x//h|k%3|k//(k&1)|-k|~(k>0)|(k>0)+(h>0)|x@h|h+[1,2,3,4]".split("|"),
    "statistics": [
        *("np.nansum(np.log(x), 0)", "np.nanmean(np.log(h))", "np.nansum(k)", "np.nan_to_num(np.log(x) / (k & 1))"),
        *("np.ptp(x, 1)", "np.average(k, weights=h * h)", "np.average(h)", "np.inner(x, x)", "np.vdot(x, x)"),
        *(f"np.convolve({a}, mode={mode!r})" for a in ("h, x[:, 0]", "k[:2], k") for mode in ("full", "same", "valid")),
        *("np.trapezoid(x, h)", "np.trapezoid(k, dx=2)", "np.isin(k, [1, n])", "np.sinc(h)", "np.sinc(k)"),
        *("np.pad(k, 2)", "np.pad(x, (1, 0), 'edge')", "np.pad(h, 3, mode='reflect')", "np.rot90(x)"),
        *("np.linalg.norm(x, 1)", "np.linalg.norm(x, -np.inf)", "np.linalg.slogdet(x[:, 1:])"),
        *("np.linalg.matrix_power(x[:, 1:], n - 1)", "np.linalg.matrix_power(k.reshape(2, 2), 3)"),
    ],
    "windows": "h[n : n + 2]|x[n, n + 1 : n + 2]|x[:, n - 4 : n - 3]|k[2 * (m := n % 2) : 2 * (m + 1)]".split("|"),
    "creation": [
        *("np.zeros((2, 3), int) + n", "np.full(3, x[0, 0])", "np.array([[n, 1], [2, h[0]]])", "np.eye(2) * n"),
        *("np.ones_like(k) * n", "np.linspace(n, 5, 4)", "np.arange(2, 9, 3)[n]", "x.astype(np.int16)"),
        *("np.float32(n) / 3", "np.asarray([k, k], float)", "h.astype(bool)", "np.uint8(200) + k.astype('u1')"),
    ],
    "shapes": [
        *("x.T", "x.reshape(2, -1)", "x.flatten()", "np.stack([h, k], 1)", "np.concatenate([x, x[:1]])"),
        *("np.vstack([x, h])", "np.roll(x, 1, 1)", "np.flip(x)", "np.tile(k, 2)", "np.repeat(h, 2)"),
        *("np.diag(h)", "np.diag(x)", "np.triu(x)", "np.expand_dims(k, 0).squeeze()", "np.append(k, n)"),
        *("np.sum(x, axis=(0, 1), keepdims=True)", "np.diff(x, axis=0)", "np.trace(x)", "x.tolist()[1][2]"),
    ],
    "indexing": [
        *("x[[2, 0]]", "x[:, k % 4]", "x[k % 3, [0, 1, 2, 3]]", "x[n, [1, 1]]", "MATRIX[k % 4, ::5]"),
        *("x[(k % 3)[:, None], k % 4]", "x[np.array([True, False, True])]", "h[k % 4 - 4]", "np.take(x, k % 12)"),
    ],
    "choosing": [
        *("np.where(x > 0, x, n)", "np.clip(x, -1, h)", "k.clip(0, 2)", "np.isclose(x, x[n], atol=0.3)"),
        *("np.allclose(h, h + 1e-9)", "np.sort(x)", "np.sort(x, axis=0)", "np.argsort(k, kind='stable')"),
        *("np.searchsorted(np.sort(x.ravel()), h)", "np.searchsorted([0, 1, 1, 5, 7], n, side='right')"),
        *("np.interp(x, [-1, 0, 2], h[:3])", "np.interp(n, np.sort(h), k)", "np.median(x)", "np.round(x, 1)"),
        *("3 in k", "np.array_equal(k, k + n)", "np.polyval(h, x)"),
    ],
    "products": [
        *("x @ MATRIX", "h @ MATRIX", "MATRIX.T @ x[n]", "x.dot(h)", "np.dot(x.T, x)", "np.outer(h, k)", "k @ k"),
        *("np.cross(x[:, 0], x[:, 1])", "np.stack([x, -x]) @ x.T", "np.einsum('ii->i', x[:, :3])"),
        *("np.einsum('ij,jk,lk,l', x, MATRIX, MATRIX, h)", "np.einsum('...j,j->...', x, h)"),
        *("np.einsum('ij,ij->j', x, x)", "np.einsum('ij->', x)", "np.einsum('i,j,k->kji', h, k, x[0])"),
    ],
    "linear algebra": [
        *("np.linalg.norm(x)", "np.linalg.norm(x, axis=1)", "np.linalg.norm(h, 1)", "np.linalg.norm(k, np.inf)"),
        *("np.linalg.solve(x[:, :3], h[:3])", "np.linalg.solve(x[:, 1:], x)", "np.linalg.inv(x[:, :3])"),
        *("np.linalg.det(x[:, :3])", "np.linalg.cholesky(x @ x.T + np.eye(3))"),
    ],
    "special": [
        f"special.{name}(abs(x))" for name in "erf erfc gammaln gamma expit log_expit ndtr".split()
    ] + ["special.xlogy(n, abs(h))"],
}  # fmt: skip


def case(expressions):
    scope = define(f"def f(x, h, k, n):\n    return ({', '.join(expressions)},)")
    scope |= {"np": np, "special": scipy.special, "MATRIX": MATRIX}
    rng = np.random.default_rng(0)
    x, h = rng.normal(size=(9, 3, 4)), rng.normal(size=(9, 4)).astype(np.float32)
    return scope["f"], x, h, rng.integers(-4, 5, (9, 4), np.int32), np.arange(9) % 3


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_numpys_functions_give_numpys_values_shapes_and_dtypes(batch_arrays, name):
    function, *columns = case(EXPRESSIONS[name])
    assert_close_to_loop(batch_arrays(function), *columns, same_dtypes=True)


def test_any_other_ufunc_is_called_on_the_waiting_rows(batch):
    function, *columns = case(
        ["special.j0(x)", "special.betainc(abs(h), n + 1, 0.3)", "np.gcd(k, n)"]
    )
    assert_close_to_loop(batch(function), *columns, rtol=1e-6)


def test_nan_is_kept_by_extremes_and_sorted_last(batch_arrays):
    function, x, *columns = case(
        ["x.max(1)", "x.argmin(1)", "np.sort(x)", "np.maximum(x, 0)", "np.median(x)"]
    )
    x[x > 1] = np.nan
    assert_close_to_loop(batch_arrays(function), x, *columns)


@pytest.mark.parametrize("name", ["solve(x, x[0])", "cholesky(x - 2)"])
def test_a_bad_matrix_raises_numpys_error(batch, name):
    function, *_ = case([f"np.linalg.{name}"])
    with pytest.raises(np.linalg.LinAlgError, match="member 1 "):
        batch(function)(np.array([np.eye(2) * 9, np.ones((2, 2))]), 0, 0, 0)
