"""Joins the scripts that have the same directives into one, so that they need only one job."""

import re

from more_itertools import map_reduce

from tests.batch.slurm_answers import SCRIPTS, load_answers


def join_scripts(names):
    """Returns the joined scripts, each with the lines that it printed under Slurm."""
    groups, answers = map_reduce(names, lambda name: SCRIPTS[name].read_text().splitlines()[1]), load_answers()
    return {
        "\n".join(["#!/bin/bash", directives, *map(_call, group)]): [
            line for name in group for line in (*answers[name]["output"], f"{name}: {answers[name]['exitCode']}")
        ]
        for directives, group in groups.items()
    }


def _call(name):
    text = SCRIPTS[name].read_text()
    write = f"cat >$TMPDIR/{name} <<'END'\n{text.replace('#SBATCH', '#')}END"
    return f"{write}\n{text.splitlines()[0][2:]} $TMPDIR/{name}\necho {name}: $?"


def with_slurms_names(log, nodes):
    """Returns the log's lines with the nodes named as they were under Slurm. `nodes` has a pattern for each.

    Lines that begin with # are left out.
    """
    for number, node in enumerate(nodes):
        log = re.sub(node, f"node{number}", log)
    return [line for line in log.splitlines() if not line.startswith("# ")]
