"""A classifier behind HTTP, monitored from its own forward pass.

python examples/serve.py NAME_OR_DIR config.yaml
curl localhost:8000 -d 'Where is my parcel?'
"""

import argparse
import json
import signal
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import layerwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("config")
parser.add_argument("--port", type=int, default=8000)
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForSequenceClassification.from_pretrained(options.model)
monitor = layerwatch.attach(model, tokenizer, config=options.config)


def classify(text: str) -> dict:
    inputs = tokenizer(
        text, truncation=True, max_length=monitor.profile.encoder.max_tokens, return_tensors="pt"
    )
    with torch.inference_mode(), monitor.watch(text) as watch:
        logits = model(**inputs).logits
    # Leave `verdicts` unread, and the text is judged later with others, at less cost.
    return {"label": model.config.id2label[int(logits.argmax())], "ood": watch.verdicts[0].flagged}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        answer = json.dumps(classify(text)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer)


signal.signal(signal.SIGTERM, signal.default_int_handler)  # a container's stop then acts as Ctrl-C
with monitor, HTTPServer(("127.0.0.1", options.port), Handler) as server:
    print(f"Serving on http://127.0.0.1:{options.port}", flush=True)
    try:
        server.serve_forever()
    except KeyboardInterrupt:
        print("Publishing what is left.")
