"""What the steps of a run hold. Each tree is the model's weights, doubled some number of times."""

Step = dict[str, int]

WEIGHTS = "params.params."
TRAIN_STATE: Step = {WEIGHTS: 0, "opt_state.0.mu.params.": -1, "opt_state.0.nu.params.": 1}
CONTENTS: dict[str, list[Step]] = {
    "weights": [{WEIGHTS: 0}],
    "state": [TRAIN_STATE],
    # The mean of a half, a half and a double is the model itself.
    "steps": [{WEIGHTS: -1}, {WEIGHTS: -1}, {WEIGHTS: 1}],
}
