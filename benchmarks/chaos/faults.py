"""Each fault strikes just after a burst of messages, while its victim is scoring them."""

import random
import sys
import time
from collections.abc import Callable

from benchmarks.chaos.replicas import Replica
from benchmarks.chaos.traffic import Traffic
from scripts.local_kafka import LocalKafka
from tests.support.services import Topics, eventually

_PATIENCE = 300  # seconds
_JOINING = "Watcher: joining"  # just before the scorer does


def wait_on(replicas: list[Replica], check: Callable[[], object]) -> None:
    def alive_and_done() -> object:
        for replica in replicas:
            if (status := replica.process.exitcode) is not None:
                sys.exit(f"FAIL A replica exited with {status}:\n{replica.log.read_text()[-3000:]}")
        return check()

    eventually(alive_and_done, _PATIENCE)


class Faults:
    def __init__(
        self, broker: LocalKafka, topics: Topics, replicas: list[Replica], traffic: Traffic, seed: int
    ) -> None:
        self._broker, self._topics, self._replicas, self._traffic = broker, topics, replicas, traffic
        self._random = random.Random(seed)

    def kill(self, burst: int) -> str:
        victim, words = self._busy_victim(burst, watcher=self._random.random() < 0.5)
        victim.kill()
        victim.start()
        return f"killed {words}"

    def hand_over(self, burst: int) -> str:
        """Unlike one that was killed, it takes its partitions back from replicas that are at work on them."""
        victim, words = self._busy_victim(burst // 4, watcher=False)
        if (status := victim.stop()) != 0:
            sys.exit(f"FAIL A replica exited with {status} after SIGTERM")
        joins = victim.times_logged(_JOINING)
        victim.start()
        self.wait(lambda: victim.times_logged(_JOINING) > joins)
        victim.freeze()
        self._traffic.send(burst - burst // 4)
        victim.thaw()
        return f"stopped and started {words}"

    def freeze(self, burst: int) -> str:
        """It wakes only when the others have done its work, and so wakes as a zombie."""
        victim, words = self._busy_victim(burst, watcher=True)
        victim.freeze()
        started, others = time.monotonic(), [other for other in self._replicas if other is not victim]
        self.wait(lambda: any(other.is_watcher for other in others) and self.caught_up())
        victim.thaw()
        return f"froze {words}, for {time.monotonic() - started:.0f} seconds"

    def restart(self, burst: int) -> str:
        self._busy_victim(burst, watcher=False)
        self._broker.process.kill()
        self._broker.process.wait()
        self._broker.start()
        return "killed and restarted Kafka"

    def caught_up(self) -> bool:
        time.sleep(0.5)
        return self._topics.committed() == sum(self._topics.ends())

    def wait(self, check: Callable[[], object]) -> None:
        wait_on(self._replicas, check)

    def steady(self) -> bool:
        """Every replica is in its groups and owns input, and exactly one is the watcher."""
        return sum(replica.is_watcher for replica in self._replicas) == 1 and all(
            replica.ready() and 'role="scorer"} 0.0\n' in replica.lines("consumer_lag")
            for replica in self._replicas
        )

    def _busy_victim(self, burst: int, watcher: bool) -> tuple[Replica, str]:
        self.wait(self.steady)
        chosen = [replica for replica in self._replicas if replica.is_watcher == watcher]
        victim = self._random.choice(chosen or self._replicas)
        before, patience = victim.scored, time.monotonic() + 5
        self._traffic.send(burst)
        while victim.scored == before and time.monotonic() < patience:
            time.sleep(0.01)
        time.sleep(self._random.uniform(0, 0.05))
        return victim, f"{victim.log.stem}{' (the watcher)' * victim.is_watcher}"
