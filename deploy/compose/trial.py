"""Gives the Compose stack a topic, a first profile and some traffic."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from typer import Argument, Option, Typer

import layerwatch
from layerwatch.connectors.files.reader import read_rows
from layerwatch.connectors.files.tables import Columns
from layerwatch.demo.traffic import load_traffic
from layerwatch.errors import InputError
from layerwatch.monitor.config.loading import load_settings
from layerwatch.text import parts

CONFIG = Path(__file__).with_name("config.yaml")
MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

app = Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


@app.command()
def prepare(model: str = MODEL) -> None:
    """Create the input topic, and fit a profile on the demo's sample, unless they exist."""
    settings = load_settings(CONFIG)
    admin = AdminClient({"bootstrap.servers": settings.kafka.bootstrap_servers})
    try:
        for creation in admin.create_topics([NewTopic(settings.kafka.topics.input)]).values():
            creation.result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            sys.exit(f"Cannot create the topic {settings.kafka.topics.input}: {error.args[0].str()}")
    if not (settings.profile / "profile.json").exists():
        print(f"Fitting a profile for {model} on the sample's film reviews.")
        sample = load_traffic(None, None)
        layerwatch.fit(model, sample.reference, calibration=sample.calibration).save(settings.profile)
    print(f"The profile is in {settings.profile}.")


@app.command()
def send(
    file: Annotated[Path | None, Argument(help="By default the sample, which drifts and recovers.")] = None,
    speed: Annotated[float, Option(help="Messages a second.", min=0.01)] = 2,
    text_column: str = "text",
) -> None:
    """Write texts to the input topic."""
    kafka = load_settings(CONFIG).kafka
    if file is None:
        sample = load_traffic(None, None)
        texts = [*sample.normal, *(text for text, _ in sample.drifting), *sample.recovery]
        texts += [*sample.normal, *sample.recovery]  # one pass is too few to resolve the incident
    else:
        texts = [row.text for row in read_rows(file, Columns(text_column)) if row.text]
    print(f"Sending {len(texts):,} messages, which takes about {len(texts) / speed:,.0f} seconds.")
    errors: list[KafkaError] = []
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers, "message.timeout.ms": 15_000})
    for text in texts:
        first, second = parts(text)
        value = json.dumps({"text": first} | ({} if second is None else {"text_pair": second}))
        producer.produce(
            kafka.topics.input, value, on_delivery=lambda error, _: error and errors.append(error)
        )
        producer.poll(0)
        if errors:
            break
        time.sleep(1 / speed)
    producer.flush()
    if errors:
        sys.exit(f"Kafka at {kafka.bootstrap_servers} did not take a message: {errors[0].str()}")


if __name__ == "__main__":
    try:
        app()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
