"""A small Avro schema, and a decoder that asks a registry for it."""

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.message import MessageSettings
from layerwatch.monitor.messages.decoding import Decoder
from tests.support.registry import avro


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


NOTE = record("Note", id="long", text=["null", "string"])
HI = avro(NOTE, {"id": 1, "text": "hi"})


def decoder(server, text="text", **options):
    return Decoder(MessageSettings(text=text, registry={"url": server.url} | options))


def outcome(decode, *values, headers=()):
    messages, rejects = decode(
        [Record("in", 0, offset, 0, value, headers) for offset, value in enumerate(values)]
    )
    return [message.text for message in messages], [reject.cause for reject in rejects]
