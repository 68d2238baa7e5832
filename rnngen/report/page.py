"""The report as one HTML page that needs no network and no script."""

from typing import Any

import numpy as np

from rnngen.codegen.render import environment
from rnngen.model import Model
from rnngen.report import behaviour_tables, figures, tables
from rnngen.report.behaviour import Behaviour
from rnngen.report.cautions import all_warnings
from rnngen.report.contents import ReportContents
from rnngen.report.correlation import autocorrelation, cross_correlation
from rnngen.report.scores import Comparison

# The table scores everything. These keep the plots to what can be drawn and read in a moment.
_MOST_SECTIONS, _MOST_INPUTS, _MOST_MATRIX_ENTRIES = 24, 7, 2500
_MOST_RESPONSES = 16


def render(contents: ReportContents) -> str:
    model, training, tests, behaviour = contents.model, contents.training, contents.tests, contents.behaviour
    subjects = [(each, column) for each in (*tests, *training) for column in range(len(model.output_names))]
    history = model.training if model.training and model.training.iterations > 1 else None
    with figures.style(), np.errstate(all="ignore"):
        sections = [_section(model, *subject) for subject in subjects[:_MOST_SECTIONS]]
        curve = history and figures.learning_curve(history)
        responses = behaviour and _responses(model, behaviour)
    templates = environment().overlay(autoescape=True)
    page = templates.get_template("report.html.j2").render(
        model=model,
        colours=figures.COLOURS,
        description=tables.description(model),
        training_note=tables.training_note(model),
        findings=tables.findings(model),
        warnings=all_warnings(contents),
        scores=tables.assessment_table(contents),
        scoring_notes=tables.assessment_notes(contents),
        set_aside=tables.set_aside_table(model, contents.training_records),
        responses=responses,
        tested=bool(tests),
        sections=sections,
        sections_left_out=len(subjects) - len(sections),
        inputs_left_out=max(len(model.input_names) - _MOST_INPUTS, 0),
        curve=curve,
        validated=history and np.isfinite(history.validation_history).any(),
        search=tables.search_table(model),
        parameters=tables.parameter_table(model),
        matrices=_matrices(model),
    )
    # A file's name may hold bytes that are no text.
    return page.encode(errors="replace").decode()


def _section(model: Model, comparison: Comparison, column: int) -> dict[str, Any]:
    residuals, lengths = comparison.residuals[:, column], comparison.lengths
    tests = [("Residuals with themselves", autocorrelation(residuals, lengths))] + [
        (f"Residuals with {name}", cross_correlation(residuals, u, lengths))
        for name, u in zip(model.input_names[:_MOST_INPUTS], comparison.u.T, strict=False)
    ]
    correlograms = [
        (f"{caption}: {found.outside.sum()} of {len(found.lags)} lags outside", figures.correlogram(found))
        for caption, found in tests
        if found is not None
    ]
    return {
        "title": tables.title(comparison, model),
        "output": model.output_names[column],
        "cells": tables.score_cells(comparison.scores, column),
        "samples": len(residuals),
        "banded": len(residuals) > figures.MOST_POINTS,
        "beside_linear": figures.shows_linear(comparison),
        "overview": figures.overview(comparison, column),
        "details": figures.close_ups(comparison, column) + correlograms,
    }


def _responses(model: Model, behaviour: Behaviour) -> dict[str, Any]:
    shown = {
        "note": behaviour.note,
        "point": behaviour_tables.operating_point(model, behaviour),
        "gains": behaviour_tables.gain_table(model, behaviour),
    }
    if (dynamics := behaviour.dynamics) is None:
        return shown
    samples, steps = dynamics.steps(behaviour.longest)
    angles, response = dynamics.frequency_response(behaviour.longest)
    # Scaled, inputs and outputs of any unit can be compared.
    strength = np.abs(steps).max(axis=0) * np.abs(
        model.input_scaling.scale / model.output_scaling.scale[:, None]
    )
    linked = sorted(map(tuple, np.argwhere(strength > 0)), key=lambda pair: -strength[pair])
    plots = [
        (
            f"{model.output_names[y]} from {model.input_names[u]}",
            figures.responses(
                samples, steps[:, y, u], angles, response[:, y, u], model.delays[u], behaviour.timebase
            ),
        )
        for y, u in sorted(linked[:_MOST_RESPONSES])
    ]
    return shown | {
        "plots": plots,
        "plots_left_out": len(linked) - len(plots),
        "poles": behaviour_tables.pole_table(dynamics, behaviour.timebase),
        "poles_left_out": max(len(dynamics.poles) - behaviour_tables.MOST_POLES, 0),
    }


def _matrices(model: Model) -> list[dict[str, Any]]:
    """The parameters that the grey box's table does not spell out."""
    least = tables.MOST_LISTED_ENTRIES if model.spec.physical else 0
    return [
        {
            "name": name,
            "shape": " × ".join(map(str, values.shape)) or "1",
            "rms": np.sqrt(np.mean(np.square(values, dtype=float))),
            "rows": np.atleast_2d(values).tolist() if values.size <= _MOST_MATRIX_ENTRIES else None,
        }
        for name, values in model.parameters.items()
        if values.size > least
    ]
