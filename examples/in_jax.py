"""The five programs for one item, written for JAX. ``peers.py`` times them."""

import arm as arm_example
import elastic as elastic_example
import jax
import jax.numpy as jnp
import spot_fit as spot_example
from kalman import F, H, Q, R


@jax.vmap
def kalman(x, P, zs):
    def step(state, z):
        x, P = state
        x, P = F @ x, F @ P @ F.T + Q
        K = jnp.linalg.solve(H @ P @ H.T + R, H @ P).T
        x, P = x + K @ (z - H @ x), P - K @ (H @ P)
        return (x, P), x

    return jax.lax.scan(step, (x, P), zs)[1]


@jax.vmap
def spot_fit(patch):
    def residuals(p):
        height, x, y, width, floor = p
        squares = (spot_example.X - x) ** 2 + (spot_example.Y - y) ** 2
        return height * jnp.exp(-squares / (2 * width**2)) + floor - patch.ravel()

    def step(state):
        p, damping, _, count = state
        r, J = residuals(p), jax.jacfwd(residuals)(p)
        A = J.T @ J
        trial = p - jnp.linalg.solve(A + damping * jnp.diag(jnp.diag(A)), J.T @ r)
        gain = 1 - jnp.sum(residuals(trial) ** 2) / jnp.sum(r**2)
        damping = jnp.where(gain > 0, damping / 10, damping * 10)
        return jnp.where(gain > 0, trial, p), damping, abs(gain), count + 1

    def is_moving(state):
        return (state[2] > spot_example.TOLERANCE) & (state[3] < spot_example.MAX_STEPS)

    start = jnp.array([patch.max() - patch.min(), 3.0, 3.0, 1.2, patch.min()])
    return jax.lax.while_loop(is_moving, step, (start, 1e-2, 1.0, 0))[0]


@jax.vmap
def arm(goal):
    def error(angles):
        pose = jnp.eye(4)
        for angle, (offset, ca, sa) in zip(angles, arm_example.LINKS, strict=True):
            c, s = jnp.cos(angle), jnp.sin(angle)
            top = [c, -s * ca, s * sa, 0], [s, c * ca, -c * sa, 0]
            pose = pose @ jnp.array([*top, [0, sa, ca, offset], [0, 0, 0, 1]])
        return (pose - goal)[:3].ravel()

    def step(state):
        angles, _, count = state
        e, J = error(angles), jax.jacfwd(error)(angles)
        damping = arm_example.DAMPING + e @ e / 10
        return angles - jnp.linalg.solve(J.T @ J + damping * jnp.eye(7), J.T @ e), e @ e, count + 1

    def is_far(state):
        return (state[1] > arm_example.TOLERANCE) & (state[2] < arm_example.MAX_STEPS)

    return jax.lax.while_loop(is_far, step, (arm_example.REST, 1.0, 0))[::2]


def _normal(points, neighbours):
    patch = points[neighbours]
    patch = patch - patch.mean(0)
    direction = jnp.linalg.eigh(patch.T @ patch)[1][:, 0]
    return jnp.where(direction[2] < 0, -direction, direction)


def _energy(corners, rest_inverse, volume):
    mu, F = elastic_example.MU, (corners[1:] - corners[0]).T @ rest_inverse
    swelling = jnp.log(jnp.linalg.det(F))
    stretch = mu / 2 * (jnp.sum(F * F) - 3)
    return volume * (stretch - mu * swelling + elastic_example.LAMBDA / 2 * swelling**2)


def _forces(nodes, element, rest_inverse, volume):
    return -jax.grad(_energy)(nodes[element], rest_inverse, volume)


normals, elastic = jax.vmap(_normal, (None, 0)), jax.vmap(_forces, (None, 0, 0, 0))
