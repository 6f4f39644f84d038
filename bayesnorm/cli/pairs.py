"""Make scored trials from embeddings.

By default each distinct pair of samples is one trial. Without -o, the trials are not saved, and
their error figures are printed as `bayesnorm evaluate` does.

examples:
  bayesnorm pairs embeddings.npy --subjects labels.txt
  bayesnorm pairs faces.npz --enroll 1 -o dev.parquet --held-out eval.parquet
  bayesnorm pairs voices.npz --pairs trials.txt --cohort cohort.npy -o trials.parquet
"""

import argparse
from typing import TYPE_CHECKING

from bayesnorm.cli import options
from bayesnorm.cli.evaluate import add_measure_options, as_text, measure
from bayesnorm.errors import InputError

if TYPE_CHECKING:
    from bayesnorm.embeddings.pairs import Pairing
    from bayesnorm.embeddings.samples import Samples

_INPUTS = ("embeddings", "subjects", "ids", "samples", "pairs", "probes", "cohort")


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `samples_of` reads, and the metric."""
    add = parser.add_argument
    add("embeddings", metavar="FILE", help="a .npy array, or a .npz with subject and id beside it")
    add("--subjects", metavar="FILE", help="each sample's subject, one a line")
    add("--ids", metavar="FILE", help="each sample's id, one a line")
    add("--samples", metavar="FILE", help="a table with subject, id and columns to carry along")
    add("--encoding", metavar="NAME", default="utf-8", help="of text files (default: utf-8)")
    add("--metric", choices=("cosine", "euclidean", "hamming"), help="(default: cosine)")


def samples_of(arguments: argparse.Namespace) -> "Samples":
    from bayesnorm.embeddings.samples import as_samples

    described = (arguments.subjects, arguments.ids, arguments.samples, arguments.encoding)
    return as_samples(arguments.embeddings, *described)


def configure(parser: argparse.ArgumentParser) -> None:
    add_sample_options(parser)
    options.add_output(parser, "a .parquet, .csv, .tsv or .csv.gz file for the trials")

    add = parser.add_argument_group("which trials").add_argument
    add("--pairs", metavar="FILE", help="only these pairs of ids, with labels or without")
    add("--enroll", type=int, metavar="N", help="one model a subject, from their first N samples")
    add("--probes", metavar="FILE", help="other embeddings, to compare each model with")

    others = parser.add_argument_group("other people")
    add = others.add_argument
    add("--held-out", metavar="PATH", help="write the trials of people who are kept out of -o")
    add("--held-out-share", type=float, metavar="SHARE", help="of all people (default: as in -o)")
    add("--cohort", metavar="FILE", help="embeddings of a cohort, whose statistics are added")
    add("--cohort-share", type=float, metavar="SHARE", help="make so many of the people the cohort")
    add(
        "--cohort-scores",
        metavar="PATH",
        help="write the models' scores against the cohort, for `bayesnorm enroll` "
        "(with --held-out, those people's)",
    )
    options.add_seed(others, "seed of the split into people")
    add_measure_options(parser.add_argument_group("the figures, without -o"))


def run(arguments: argparse.Namespace) -> None:
    from bayesnorm.trials import write_table

    paths = [p for p in (arguments.output, arguments.held_out, arguments.cohort_scores) if p]
    if paths and not arguments.output:
        raise InputError("--held-out and --cohort-scores need -o, for the other trials.")
    if (arguments.cohort or arguments.cohort_share is not None) and not paths:
        raise InputError(
            "A cohort adds columns for `bayesnorm fit`, and changes no score, so it needs -o. "
            "Fit and score those trials to see what the cohort gains."
        )
    options.require_distinct(paths, "-o, --held-out and --cohort-scores must name different files.")
    for path in paths:
        options.check_output(arguments, *(getattr(arguments, n) for n in _INPUTS), output=path)
    pairings = _pairings(arguments)
    if not paths:
        return _print_figures(pairings[0], arguments)
    written = {}
    for path, pairing in zip(paths, pairings, strict=True):
        # The column's name tells whatever reads the file that these are distances.
        names = {"score": "distance"} if pairing.metric.distance else {}
        batches = (batch.rename(columns=names) for batch in pairing.batches())
        write_table(batches, path)
        written[path] = {"n_trials": len(pairing), "n_models": len(pairing.models)}
    lines = [f"Wrote {counts['n_trials']:,} trials to {path}." for path, counts in written.items()]
    aside = {} if pairings[0].listed is None else pairings[0].listed.attrs["set_aside"]
    lines += [f"Set aside ({reason}): {count:,}" for reason, count in aside.items()]
    return options.emit(arguments, {"outputs": written, "set_aside": aside}, "\n".join(lines))


def _print_figures(pairing: "Pairing", arguments: argparse.Namespace) -> None:
    from bayesnorm.trials import require_both_classes

    trials = pairing.trials()
    if "label" not in trials:
        raise InputError("Figures need labels. Pass --subjects FILE, or -o to save the scores.")
    require_both_classes(trials)
    result = measure(trials, arguments, distance=pairing.metric.distance)
    options.emit(arguments, result, as_text({pairing.metric.name: result}))


def _pairings(arguments: argparse.Namespace) -> list["Pairing"]:
    """The trials of -o, of --held-out and of --cohort-scores, in that order, for those given."""
    from bayesnorm.arguments import fraction
    from bayesnorm.embeddings.pairs import pair_up
    from bayesnorm.embeddings.samples import as_samples
    from bayesnorm.embeddings.similarity import Metric
    from bayesnorm.trials.reading import read_pairs

    _require_coherent(arguments)
    sets = [samples_of(arguments)]
    probes, cohort = (as_samples(p) if p else None for p in (arguments.probes, arguments.cohort))
    shares = []
    if arguments.cohort_share is not None:
        shares.append(fraction("--cohort-share", arguments.cohort_share))
    if arguments.held_out:
        share = arguments.held_out_share
        shares.append(
            (1 - sum(shares)) / 2 if share is None else fraction("--held-out-share", share)
        )
    if shares:
        sets = sets[0].split(shares, arguments.seed)[::-1]
        cohort = cohort if arguments.cohort_share is None else sets.pop()

    metric, enroll = Metric.suiting(sets[0].vectors, arguments.metric), arguments.enroll
    pairs = arguments.pairs and read_pairs(arguments.pairs, encoding=arguments.encoding)
    pairings = [
        pair_up(samples, metric, pairs=pairs, enroll=enroll, probes=probes, cohort=cohort)
        for samples in sets
    ]
    if arguments.cohort_scores:
        pairings.append(pairings[-1].against_cohort())
    return pairings


def _require_coherent(arguments: argparse.Namespace) -> None:
    splits = arguments.held_out or arguments.cohort_share is not None
    if splits and (arguments.pairs or arguments.probes):
        raise InputError("People cannot be split where --pairs or --probes fix the trials.")
    if arguments.cohort and arguments.cohort_share is not None:
        raise InputError("Give --cohort or --cohort-share, not both.")
    if arguments.held_out_share is not None and not arguments.held_out:
        raise InputError("--held-out-share needs --held-out PATH.")
