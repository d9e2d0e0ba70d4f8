"""Fit the Lotka-Volterra equations to noisy counts, by gradient descent through an adaptive-step solver.

How many steps the solver takes depends on the rates being fitted. Its loop is a `lax.while_loop`,
which reverse mode differentiates without being given a bound.
"""

import numpy as np
from scipy.integrate import solve_ivp
from tqdm import trange

import tracejit.numpy as tnp
from tracejit import jit, lax, value_and_grad

NAMES = ("prey births", "prey eaten", "predator births", "predator deaths")
TRUE_RATES = np.array([1.5, 1.0, 0.75, 2.0])
GUESS = np.array([1.0, 0.6, 1.2, 2.8])
START = np.array([1.0, 1.0])
TIMES = np.linspace(0.1, 8, 80)
NOISE, TOLERANCE = 0.05, 1e-6
ITERATIONS, RATE = 600, 0.03


def slope(y, rates):
    meetings = y[0] * y[1]
    return tnp.stack([rates[0] * y[0] - rates[1] * meetings, rates[2] * meetings - rates[3] * y[1]])


def runge_kutta(y, dt, rates):
    """A third-order Bogacki-Shampine step, and its difference from the second-order one."""
    k1 = slope(y, rates)
    k2 = slope(y + dt / 2 * k1, rates)
    k3 = slope(y + 3 * dt / 4 * k2, rates)
    new = y + dt * (2 * k1 + 3 * k2 + 4 * k3) / 9
    return new, dt * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(new, rates)) / 72


def solve(rates):
    """The populations at each of TIMES."""

    def advance(state, end):
        def attempt(state):
            t, y, dt = state
            taken = tnp.minimum(dt, end - t)
            new, error = runge_kutta(y, taken, rates)
            # Step sizes are the solver's own choice, so the solution's derivative should ignore them.
            excess = lax.stop_gradient(tnp.max(abs(error) / (TOLERANCE * (1 + abs(y)))))
            dt = taken * tnp.clip(0.9 / tnp.cbrt(excess), 0.2, 5)
            rejected = excess > 1  # a NaN is accepted, so that it reaches t and ends the loop
            return tnp.where(rejected, t, t + taken), tnp.where(rejected, y, new), dt

        state = lax.while_loop(lambda state: state[0] < end, attempt, state)
        return state, state[1]

    return lax.scan(advance, (0.0, START, 0.01), TIMES)[1]


def loss(log_rates, counts):
    """Logarithms keep the rates positive, and suit noise that grows with the population."""
    return tnp.mean(tnp.log(solve(tnp.exp(log_rates)) / counts) ** 2)


@jit
def adam_step(state, counts, number):
    log_rates, mean, square = state
    value, gradient = value_and_grad(loss)(log_rates, counts)
    mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
    direction = mean / (1 - 0.9**number) / (tnp.sqrt(square / (1 - 0.99**number)) + 1e-8)
    return (log_rates - RATE * (1 - number / ITERATIONS) * direction, mean, square), value


def true_populations():
    """Computed by SciPy's solver, so that the data does not depend on the solver above."""
    equations = lambda t, y: np.asarray(slope(y, TRUE_RATES))
    return solve_ivp(equations, (0, TIMES[-1]), START, "DOP853", TIMES, rtol=1e-9, atol=1e-9).y.T


def main():
    counts = true_populations() * np.random.default_rng(0).lognormal(0, NOISE, (len(TIMES), 2))
    state = np.log(GUESS), np.zeros(4), np.zeros(4)
    for number in (bar := trange(1, ITERATIONS + 1, desc="fitting", unit="step")):
        state, value = adam_step(state, counts, number)
        bar.set_postfix(loss=f"{value:.4f}", refresh=False)
    rates = np.exp(np.asarray(state[0]))
    print(f"{'':16}{'guess':>8}{'fitted':>8}{'true':>8}")
    for name, *values in zip(NAMES, GUESS, rates, TRUE_RATES):
        print(f"{name:16}" + "".join(f"{value:8.3f}" for value in values))
    return rates


if __name__ == "__main__":
    main()
