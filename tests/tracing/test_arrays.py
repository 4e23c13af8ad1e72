import numpy as np
import pytest

from tests.reference import define

MATRIX = np.arange(12.0).reshape(3, 4) / 4
OTHER = -MATRIX


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "x + n",
            "x * x[0] - MATRIX",
            "x[:, :1] / x[1]",
            "-abs(x) ** 2",
            "(x > 5) & (x < n)",
            "k * 2**62",
        ),
        *(
            "x[n]",
            "x[n, n - 3]",
            "x[::-1, n]",
            "x[..., n, None]",
            "x[None][0, 1:]",
            "MATRIX[:, n]",
            "k // 2 + k % 3",
        ),
        *(
            "x @ MATRIX[n]",
            "MATRIX[:, 0] @ x",
            "x[0] @ x[1]",
            "x[:, :3] @ MATRIX",
            "k @ k",
            "sum(x)",
        ),
        *(
            "(MATRIX if n else OTHER)[1]",
            "x if n > 1 else MATRIX",
            "MATRIX * 2",
            "x[0] if n else k",
        ),
        *("len(x) + x.shape[1]", "max(x[n])", "repeat(x[n], n)"),
    ],
)
def test_an_expression_on_one_members_arrays_matches_numpy(batch, expression):
    scope = define(
        "def repeat(v, n):\n"
        "    return v if n == 0 else repeat(v * 2, n - 1) + repeat(v[::-1], n - 1) - v\n"
        f"def f(x, k, n):\n    return {expression}"
    )
    scope |= {"MATRIX": MATRIX, "OTHER": OTHER}
    rng = np.random.default_rng(0)
    x, k, n = rng.integers(1, 9, (11, 3, 4)) * 1.0, rng.integers(-9, 9, (11, 4)), np.arange(11) % 3
    expected = np.array([scope["f"](*member) for member in zip(x, k, n.tolist(), strict=True)])
    np.testing.assert_array_equal(
        batch(scope["f"])(np.asfortranarray(x), k, n), expected, strict=True
    )


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, n: x[n], IndexError),
        (lambda x, n: x + MATRIX, ValueError),
        (lambda x, n: 1 if x else 0, ValueError),
    ],
)
def test_an_array_fails_as_in_numpy(batch, function, error):
    with pytest.raises(error, match="member 0 "):
        batch(function)(np.ones((2, 3)), [3, 0])
