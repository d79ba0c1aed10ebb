"""Trains a PyTorch model through ``curve_fit``: it learns which readings the fit should trust.

A faulty sensor adds spikes to some readings of a decay, and raises a noisy flag when it does. The
model turns the flag into each reading's ``sigma``. It learns from the fitted rate's error alone.
"""

import numpy as np
import torch
from scipy.optimize import curve_fit

import tecgen as tg

TIMES = np.linspace(0, 3, 16)


@tg.vmap
def fitted_rate(signal, sigma):
    return curve_fit(lambda t, a, k: a * np.exp(-k * t), TIMES, signal, [1, 1], sigma)[0][1]


def readings(count=256):
    rates = 0.5 + torch.rand(count, 1, dtype=torch.float64)
    is_spiked, noise = torch.rand(count, len(TIMES)) < 0.15, torch.randn(3, count, len(TIMES))
    signals = torch.exp(-rates * torch.tensor(TIMES)) + 0.01 * noise[0] + 0.2 * is_spiked * noise[1]
    return signals, (is_spiked + 0.2 * noise[2])[..., None], rates[:, 0]


def train(steps=200):
    """The error of the rates after each step."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimizer, errors = torch.optim.Adam(model.parameters(), 0.03), []
    for _ in range(steps):
        signals, flags, rates = readings()
        loss = (fitted_rate(signals, model(flags)[..., 0].exp()) - rates).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        errors.append(loss.item())
    return errors


if __name__ == "__main__":
    errors = train()
    print(f"The error of the rate fell from {errors[0]:.3f} to {np.mean(errors[-10:]):.3f}.")
