"""One step of the van_der_pol workload without branches, for peers that need it so."""


def van_der_pol_step(xp, mu, t, h, x, v):
    """`xp` is the peer's module of array functions."""

    def slope(x, v):
        return v, mu * (1.0 - x * x) * v - x

    h = xp.minimum(h, 5.0 - t)
    x1, v1 = slope(x, v)
    x2, v2 = slope(x + 0.5 * h * x1, v + 0.5 * h * v1)
    x3, v3 = slope(x + 0.75 * h * x2, v + 0.75 * h * v2)
    xn = x + h * (2.0 * x1 + 3.0 * x2 + 4.0 * x3) / 9.0
    vn = v + h * (2.0 * v1 + 3.0 * v2 + 4.0 * v3) / 9.0
    x4, v4 = slope(xn, vn)
    ex = h * (-5.0 * x1 + 6.0 * x2 + 8.0 * x3 - 9.0 * x4) / 72.0
    ev = h * (-5.0 * v1 + 6.0 * v2 + 8.0 * v3 - 9.0 * v4) / 72.0
    error = xp.sqrt(ex * ex + ev * ev) / 1e-5 + 1e-12
    t, x, v = (xp.where(error <= 1.0, *pair) for pair in ((t + h, t), (xn, x), (vn, v)))
    return t, h * xp.minimum(xp.maximum(0.9 / xp.sqrt(xp.sqrt(error)), 0.2), 4.0), x, v
