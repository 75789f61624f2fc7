"""The whole job through the real commands, Apache Kafka and Prometheus.

python -m benchmarks.end_to_end [--profile DIR]

Exits 1 if a check fails. Needs Linux, Java, Maven and Prometheus.
"""

import argparse
import json
import math
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks.common import SST2_MODEL, data_file, texts
from scripts.local_kafka import LocalKafka, fetch
from tests.support.services import Topics, eventually, monitor_process, panel_queries, prometheus

CALIBRATION_ROWS = 900
BROKEN = [
    b'{"text": "cut',
    b"\xff\xfe",
    b'{"text": null}',
    b'{"text": 7}',
    b'{"text": " "}',
    b"[" * 100_000,
] * 3
BROKEN += [b"x" * 5_000_000]

failures = []


def check(passed: bool, finding: str) -> None:
    print(f"{'ok  ' if passed else 'FAIL'} {finding}", flush=True)
    if not passed:
        failures.append(finding)


def layerwatch(*arguments: object) -> str:
    command = [sys.executable, "-m", "layerwatch", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def as_file(path: Path, messages: list[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in messages))
    return path


def check_outputs(topics: Topics, server, verdicts: list[dict], normal: set[str]) -> None:
    ids, broken = [], []
    for start in range(0, len(verdicts), 100):
        ids += topics.send([verdict["text"] for verdict in verdicts[start : start + 100]])
        broken += topics.send(BROKEN[start // 100 :][:1])
        time.sleep(1)
    eventually(lambda: time.sleep(2) or sum(w["scored"] for w in topics.windows()) >= len(ids), 900)

    reviews, letters, windows = topics.read(".review"), topics.read(".dead"), topics.windows()
    flagged = sorted(id for id, verdict in zip(ids, verdicts, strict=True) if verdict["flagged"])
    check(
        sorted(r["id"] for r in reviews) == flagged,
        f"review topic: {len(reviews)}; `score` flags {len(flagged)}",
    )
    check(
        sorted(d["id"] for d in letters) == sorted(broken),
        f"dead letters: {len(letters)}; {len(broken)} were broken",
    )
    counted = [sum(window[field] for window in windows) for field in ("flagged", "scored")]
    check(
        counted == [len(flagged), len(ids)], f"{len(windows)} windows: {counted[0]} flagged of {counted[1]}"
    )

    hits = [r["text"] in normal for r in reviews]
    share = sum(hits) / (count := sum(v["text"] in normal for v in verdicts))
    margin = 1.96 * math.sqrt(0.05 * 0.95 * (1 / count + 1 / CALIBRATION_ROWS))
    check(
        abs(share - 0.05) <= margin,
        f"normal flagged: {sum(hits)} of {count}, {share:.2%}; 5% ± {margin:.2%} stated",
    )
    auroc = roc_auc_score([v["text"] not in normal for v in verdicts], [v["score"] for v in verdicts])
    print(f"     banking77 flagged: {hits.count(False) / (len(ids) - count):.1%}; AUROC {auroc:.3f}")

    time.sleep(2)  # one more scrape
    queries, empty = panel_queries(), server.empty_panels()
    check(
        not empty, f"{len(queries)} panels, {sum(map(len, queries.values()))} queries; without data: {empty}"
    )
    for title, truth in (
        ("OOD rate, 5 min", len(flagged) / len(ids)),
        ("OOD rate by window", windows[-1]["ood_rate"]),
    ):
        (shown,) = server.values(queries[title][0])
        check(math.isclose(shown, truth, rel_tol=1e-6), f"panel {title!r}: {shown:.2%}; counted {truth:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", type=Path, help="keep the profile here, and reuse it if it exists")
    kept = parser.parse_args().profile
    unseen = texts("sst2/test")
    normal = unseen[CALIBRATION_ROWS:]
    stream = normal + texts("banking77/test")[:1000]
    random.Random(0).shuffle(stream)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        profile = (kept or folder / "profile").absolute()
        if not profile.exists():
            calibration = as_file(folder / "calibration.jsonl", unseen[:CALIBRATION_ROWS])
            data = ["--data", data_file("sst2/train"), "--calibration", calibration]
            print(layerwatch("fit", "--model", SST2_MODEL, *data, "--device", "cpu", "--out", profile))
        scored = layerwatch(
            "score", "--profile", profile, "--device", "cpu", as_file(folder / "stream.jsonl", stream)
        )
        with LocalKafka(folder / "kafka") as kafka:
            print(
                "Apache Kafka",
                re.search(r"kafka_2\.13-([\d.]+)\.jar", " ".join(map(str, fetch().iterdir())))[1],
            )
            topics = Topics(kafka.address)
            config = topics.config(profile, window={"seconds": 10})
            with monitor_process(config, folder) as monitor:
                with prometheus(folder, monitor.address) as server:
                    eventually(lambda: server.values("layerwatch_messages_scored_total") == [0])
                    check_outputs(topics, server, list(map(json.loads, scored.splitlines())), set(normal))
                monitor.process.terminate()
                check(
                    monitor.process.wait(60) == 0, f"exit status after SIGTERM: {monitor.process.returncode}"
                )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
