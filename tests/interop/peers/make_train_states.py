"""`make_train_states.py FOLDER` trains the runs of tests/data/runs-train-states.tar.xz.

Run it with the Python of build/venv. One step of each is kept.
"""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from interop_support import Peer
from training import grain_text, one_chat, training_job, write_tokenizer

MODEL = [
    "model_name=qwen3-0.6b",
    "override_model_config=true",
    "base_emb_dim=8",
    "base_mlp_dim=12",
    "base_num_decoder_layers=3",
    "base_num_query_heads=2",
    "base_num_kv_heads=1",
    "head_dim=6",
    "vocab_size=72",
    "opt_type=muon",
]


def main(folder: Path) -> None:
    inputs = folder / "scratch"
    inputs.mkdir(parents=True)
    write_tokenizer(inputs)
    data = {"pretrain": grain_text(inputs / "text", inputs), "sft": one_chat(inputs / "a", inputs)}
    jobs = {}
    for trainer, words in data.items():
        for layout, scans in (("scanned", "true"), ("unscanned", "false")):
            name = f"muon-{trainer}-{layout}"
            settings = [*MODEL, *words, f"scan_layers={scans}"]
            jobs[name] = training_job(trainer, folder / name, settings)
    results = Peer("maxtext", "run_resumes.py", inputs).run(jobs)
    for name in jobs:
        results[name]
        for step in sorted((folder / name / "checkpoints").iterdir())[:-1]:
            shutil.rmtree(step)
    shutil.rmtree(inputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
