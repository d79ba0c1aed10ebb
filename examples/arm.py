"""Inverse kinematics of a 7-joint arm for each of 10,000 goals, by damped least squares."""

import sys

import numpy as np

import tecgen as tg

# Denavit-Hartenberg parameters: each link's offset, and the cosine and the sine of its twist
LINKS = [(0.34, 0, -1), (0, 0, 1), (0.4, 0, 1), (0, 0, -1), (0.4, 0, -1), (0, 0, 1), (0.126, 1, 0)]
REST = np.array([0.0, 0.5, 0.0, -1.0, 0.0, 0.7, 0.0])
DAMPING, TOLERANCE, MAX_STEPS = 1e-3, 1e-12, 50


def hand(angles):
    pose = np.eye(4)
    for angle, (offset, ca, sa) in zip(angles, LINKS, strict=True):
        c, s = np.cos(angle), np.sin(angle)
        link = [[c, -s * ca, s * sa, 0], [s, c * ca, -c * sa, 0], [0, sa, ca, offset], [0, 0, 0, 1]]
        pose = pose @ np.array(link)
    return pose


@tg.vmap
def run(goal):
    """The angles, and the number of steps that they took."""

    def error(angles):
        return (hand(angles) - goal)[:3].ravel()

    angles, cost, count = REST, 1.0, 0
    while cost > TOLERANCE and count < MAX_STEPS:
        e, J = error(angles), tg.jacfwd(error)(angles)
        cost, count = e @ e, count + 1
        angles = angles - np.linalg.solve(J.T @ J + (DAMPING + cost / 10) * np.eye(7), J.T @ e)
    return angles, count


def data(count=10_000):
    targets = REST + np.random.default_rng(0).uniform(-0.8, 0.8, (count, 7))
    return (np.array([hand(angles) for angles in targets]),)


def check(inputs, results):
    angles, counts = results
    assert (counts < MAX_STEPS).mean() > 0.9
    for own, count, goal in zip(angles[:200], counts, inputs[0], strict=False):
        assert count == MAX_STEPS or abs(hand(own) - goal).max() < 1e-5


if __name__ == "__main__":
    from peers import compare

    compare(sys.modules[__name__])
