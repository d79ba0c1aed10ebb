"""Damped least-squares steps for 20,000 poses of a 7-joint arm.

With a folder, as in `python inverse_kinematics.py arm`, it exports the step for `reach.c` instead.
"""

import sys

import numpy as np
from compare import compare

import tecgen as tg

DAMPING = 0.05
JOINTS = np.eye(3)[[2, 1, 2, 1, 2, 1, 2]]  # each joint's axis; each link then runs along z
LINKS = [0.34, 0.2, 0.2, 0.2, 0.2, 0.06, 0.07]
CROSS = np.cross(np.eye(3), JOINTS[:, None])  # CROSS[j] @ v is cross(JOINTS[j], v)


@tg.jit
def step(angles, goal_position, goal_frame):
    """Better angles, and how far the hand was from its goal."""
    turns = tg.exp(1j * angles)[..., None, None]
    rotations = np.eye(3) + turns.imag * CROSS + (1 - turns.real) * (CROSS @ CROSS)
    frame, position, axes, origins = rotations[:, 0], 0 * goal_position, [], []
    for j, length in enumerate(LINKS):
        frame = frame @ rotations[:, j] if j else frame
        axes.append(frame @ JOINTS[j])
        origins.append(position)
        position = position + length * frame[..., 2]
    axes, levers = tg.stack(axes, -1), position[..., None] - tg.stack(origins, -1)

    twist = tg.cross(frame, goal_frame, axis=1).sum(-1) / 2
    error = tg.concatenate([goal_position - position, twist, 0 * angles], -1)
    damping = 0 * angles[:, None] + DAMPING * np.eye(7)
    system = tg.concatenate([tg.cross(axes, levers, axis=1), axes, damping], 1)
    return angles + tg.lstsq(system, error[..., None]).solution[..., 0], tg.norm(error, 2)


def hand(xp, angles):
    cross, joints, eye = (xp.asarray(x) for x in (CROSS, JOINTS, np.eye(3)))
    sine, cosine = xp.sin(angles)[..., None, None], xp.cos(angles)[..., None, None]
    rotations = eye + sine * cross + (1 - cosine) * (cross @ cross)
    frame, position, axes, origins = eye, 0 * angles[:, :3], [], []
    for j, length in enumerate(LINKS):
        frame = frame @ rotations[:, j]
        axes.append(frame @ joints[j])
        origins.append(position)
        position = position + length * frame[..., 2]
    return position, frame, xp.stack(axes, 1), xp.stack(origins, 1)


def plain(xp, lstsq, angles, goal_position, goal_frame):
    position, frame, axes, origins = hand(xp, angles)
    twist = xp.linalg.cross(frame.mT, goal_frame.mT).sum(1) / 2
    error = xp.concatenate([goal_position - position, twist, 0 * angles], -1)
    damping = xp.broadcast_to(xp.asarray(DAMPING * np.eye(7)), (len(angles), 7, 7))
    moves = xp.linalg.cross(axes, position[:, None] - origins)
    system = xp.concatenate([moves.mT, axes.mT, damping], 1)
    return angles + lstsq(system, error[..., None])[..., 0], xp.sqrt((error**2).sum(-1))


def poses(count=20_000):
    """Starting angles, and goals that the arm can reach nearby."""
    random = np.random.default_rng(0)
    angles = random.uniform(-2, 2, (count, 7))
    return angles, *hand(np, angles + 0.1 * random.standard_normal(angles.shape))[:2]


def export(folder):
    specs = [tg.Spec(("n", *shape), "float64") for shape in [(7,), (3,), (3, 3)]]
    tg.export(folder, {"step": (step, specs)})


if __name__ == "__main__":
    export(sys.argv[1]) if sys.argv[1:] else compare(step, plain, poses)
