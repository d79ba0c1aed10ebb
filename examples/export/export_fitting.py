"""Exports a line fit and its gradient: python export_fitting.py FOLDER/fitting [TARGET]"""

import sys

import tecgen as tg


def fit(a, b):
    x = tg.lstsq(a, b).solution
    return x, tg.norm(a @ x - b)


def total_misfit(a, b):
    return fit(a, b)[1].sum()


if __name__ == "__main__":
    specs = [tg.Spec(("n", 4, 2), "float64"), tg.Spec(("n", 4, 1), "float64")]
    functions = {"fit": (fit, specs), "sensitivity": (tg.grad(total_misfit, argnums=1), specs)}
    tg.export(sys.argv[1], functions, *sys.argv[2:])
