from ._audit import Audit, DuplicateGroup, LabelIssue, audit
from ._class_checks import Confusion, Giveaway
from ._cross_validation import Experiment, evaluate, plan_experiment
from ._export import write_predictions, write_splits
from ._hierarchy import get_class_parents, hierarchy_accuracy, read_hierarchy
from ._leakage import identical_files
from ._reports import write_prediction_report, write_report
from ._scores import Evaluation, SplitResult
from ._splits import Split, fold_splits, per_class_splits

__all__ = [
    "Audit",
    "Confusion",
    "DuplicateGroup",
    "Evaluation",
    "Experiment",
    "Giveaway",
    "LabelIssue",
    "Split",
    "SplitResult",
    "audit",
    "evaluate",
    "fold_splits",
    "get_class_parents",
    "hierarchy_accuracy",
    "identical_files",
    "per_class_splits",
    "plan_experiment",
    "read_hierarchy",
    "write_prediction_report",
    "write_predictions",
    "write_report",
    "write_splits",
]
