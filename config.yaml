# layerwatch run --config config.yaml
#
# Only `profile` and `kafka.topics.input` are required. Every other value below is its key's default, and a
# blank value also means the default. An unknown or repeated key is an error. Paths are relative to this file.
#
# The environment overrides the file: LAYERWATCH_KAFKA__BOOTSTRAP_SERVERS sets kafka.bootstrap_servers, and
# so on. Give a list or a map there as JSON. To read a secret from a file, add _file to its key, as in
# password_file. An empty secret is an error.

name: layerwatch              # the `monitor` label of metrics and records; give each classifier its own
profile: profiles/mine        # the folder that `layerwatch fit` wrote
profiles: {}                  # with message.model_version, a folder for each version that has its own: {v2: profiles/v2}
model:                        # where the profile's model is now, if it has moved
models: {}                    # the same for each version in `profiles`: {v2: /models/v2}
members: []                   # the same for an ensemble's other models, in their order
companion:                    # the same for the profile's companion encoder; see docs/profiles.md
device: auto                  # auto (CUDA if there is a GPU), cpu, cuda or cuda:1
delivery: at_least_once       # or exactly_once: outputs and offsets in one Kafka transaction

kafka:
  bootstrap_servers: localhost:9092
  client: confluent-kafka     # or kafka-python, which needs the extra of that name
  group_id: layerwatch        # replicas share it, but two monitors must not; watchers add ".watcher"
  start: earliest             # where a new group begins to read: earliest or latest
  unreadable_backlog: stop    # if `message` can read almost none of a backlog: stop, or dead_letter to go on
  topics:                     # outputs are named after the input, and created if they are missing
    input: traffic
    labels:                   # your own topic of true labels; see docs/accuracy.md
    # review: traffic.review      flagged messages
    # dead_letter: traffic.dead   messages with no text to score
    # scores: traffic.scores      every verdict, command and reviewer's label, for the watcher
    # windows: traffic.windows    the figures of each window
    # state: traffic.state        the watcher's checkpoint and heartbeats; must be compacted
    # alerts: traffic.alerts      incidents, surges and other notices
  max_record_bytes: 900000    # longer texts and payloads are cut to fit; keep it under the topics' limit
  tls:                        # see docs/deploy.md
    enabled:                  # true uses the system's certificate authorities; a file below also turns TLS on
    ca_file:                  # your own certificate authority, in PEM
    cert_file:                # this and key_file, in PEM, are for mutual TLS
    key_file:
    key_password:             # if the key is encrypted
    check_hostname: true      # whether the broker's certificate must match its host name
  sasl:
    mechanism:                # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI
    username:                 # this and password are for PLAIN and SCRAM
    password:                 # better set as password_file, or LAYERWATCH_KAFKA__SASL__PASSWORD
    token_url:                # this and the next three are for OAUTHBEARER's client credentials grant
    client_id:
    client_secret:
    scope:                    # optional
    service_name: kafka       # for GSSAPI (Kerberos), which needs kafka-python, gssapi and a ticket from kinit
    allow_plaintext: false    # true sends a password or token without TLS
  # Passed to the client, such as {session.timeout.ms: 45000}. The common librdkafka names work for both
  # clients. Options that the delivery guarantees depend on, such as acks and auto-commit, are refused.
  options: {}

message:                      # see docs/messages.md
  format: auto                # auto: JSON or plain text. Or json, text, or with schema_file avro or protobuf
  schema_file:                # an .avsc file, or a Protobuf descriptor set
  protobuf_type:              # the message's name, if the set has several
  encoding: utf-8             # of JSON and plain text, such as utf-16-le or cp1252
  score_structured: false     # true scores a text that is itself JSON, XML, base64 or the like
  text: text                  # JMESPath to a string or a list of them; the default also reads `instances`
  text_pair: text_pair        # JMESPath to the second text, or a list of them, for classifiers of pairs
  segment:                    # JMESPath to a tenant, language or the like; each gets its own rate and tests
  author:                     # JMESPath to a user's id, so that one person cannot make a surge or a large topic
  id:                         # JMESPath to the message's id, by which its true label finds it
  prediction:                 # JMESPath to the served answer: what production predicted; see docs/models.md
  confidence:                 # JMESPath to that answer's probability
  model_version:              # JMESPath to the version that answered; see docs/versions.md
  fields: []                  # copied to the review record: a list of paths, or {name: JMESPath}
  headers: []                 # Kafka headers that are copied to the review record
  max_bytes: 2097152          # a larger value is a dead letter
  registry:                   # a schema registry, for Avro and Protobuf; needs the avro extra
    url:                      # such as https://registry.example.org
    username:                 # for basic authentication
    password:                 # better set as LAYERWATCH_MESSAGE__REGISTRY__PASSWORD
    token:                    # a bearer token, in place of those two
    token_url:                # this and the next three are OAuth client credentials, in place of a token
    client_id:
    client_secret:
    scope:
    logical_cluster:          # Confluent Cloud's lsrc-..., sent as target-sr-cluster
    identity_pool:            # Confluent Cloud's pool-...
    context:                  # a schema context, such as .staging
    ca_file:                  # your own certificate authority, in PEM
    cert_file:                # in PEM, for mutual TLS
    key_file:                 # its key, unless cert_file holds it
    key_password:             # if the key is encrypted
    allow_plaintext: false    # true sends a password or token without TLS
    timeout_seconds: 10

labels:                       # true labels, from kafka.topics.labels or the console; see docs/accuracy.md
  id: id                      # JMESPath to the message.id that a label is for
  label: label                # JMESPath to the true label
  out_of_scope: [oos, ood, out_of_scope]  # labels that mean no class fits; other unknown ones are left out
  min_fall: 0.02              # a smaller fall in measured accuracy opens no incident
  store: labels.{name}.db     # SQLite, on the watcher's local disk; {name} is the monitor's
  retention_days: 7           # a label that comes later than this is not counted

redact:                       # removed from every record that a scorer writes; see docs/privacy.md
  emails: false
  phones: false
  cards: false                # 13 to 19 digits that pass Luhn's check
  patterns: {}                # Python regular expressions, as a list or by name: {order: 'ORD-\d+'}

batch:                        # a batch ends when it reaches any of the first three limits
  max_messages:               # by default 256 on a CPU and 2048 on CUDA; 4096 while the model does 4,000 texts/s
  max_bytes:                  # by default 256 KiB on a CPU, or 2 MiB at that speed; 8 MiB on CUDA
  max_wait_ms: 20             # how long to wait for more messages; time spent on the previous batch counts
  token_budget:               # tokens in one forward pass; by default 1024 on a CPU, 384 at int8, 32768 on CUDA

cache:
  max_texts: 10000            # an exact repeat of this many recent texts reuses its verdict (1 to 2 kB each); 0 is off

window:
  seconds: 60                 # a window's length
  grace_seconds: 5            # wait this much event time for late messages; later ones revise the window.
                              # Alerts wait as long for an idle partition, up to 5 seconds
  stall_seconds: 120          # windows and alerts stop waiting for a partition that gives nothing this long

drift:                        # see docs/alerts.md
  messages_per_false_incident: 1000000  # on clean traffic, for all signals and segments together
  days_per_false_incident: 30 # the stricter of the two budgets applies; 0 turns this one off
  min_ood_share: 0.003        # OOD traffic up to this share counts as clean; raise it on a busy monitor
  extra_signals: [confidence, class_mix, adwin]  # which to run besides `ood`, which is always on
  max_disagreement: 0.05      # open an incident if a larger share of served answers differs from the model's
  repeat_horizon: 2000        # the tests count a text once in this many messages; 0 is off, 10000 the most
  max_segments: 20            # up to 100; further segments are pooled as "(other)"
  surges:                     # see docs/surges.md
    enabled: true             # false also keeps unflagged texts off the scores topic
    max_per_second: 10        # a busier monitor samples this many messages a second
    major_share: 0.2          # a surge opens an incident once it is this far above its earlier share,
    major_messages: 250       # for this many of its messages,
    major_seconds: 120        # and for this long

webhook:                      # gets a POST when an incident opens, is updated and resolves
  url:                        # better set as LAYERWATCH_WEBHOOK__URL
  format: json                # json sends the incident's record, and slack a plain-text message
  token:                      # sent as a bearer token; better set as LAYERWATCH_WEBHOOK__TOKEN
  allow_plaintext: false      # true sends a password or token without TLS
  timeout_seconds: 10
  notices: false              # true also sends surges and ageing notices

metrics:
  listen: "127.0.0.1:9464"    # /metrics, /healthz and /readyz; use 0.0.0.0:9464 in a container

log:
  format: text                # or json
  level: info                 # or debug, warning, error

grafana:                      # for `layerwatch grafana push`, and for annotations
  url:                        # such as https://grafana.example.org
  token:                      # of a service account; better set as LAYERWATCH_GRAFANA__TOKEN
  allow_plaintext: false      # true sends a password or token without TLS
  folder: layerwatch          # where the dashboard and the alert rules go
  datasource_uid: layerwatch-prometheus
  prometheus_url:             # if set, the data source is created; otherwise it must exist
  alert_rules: true           # false if Prometheus itself evaluates dashboards/prometheus/rules.yaml
  annotations: true           # with a url and a token, the watcher marks each incident, quoting its messages

serve:                        # for `layerwatch serve`, which needs no `kafka` section; see docs/serving.md
  listen: "127.0.0.1:8471"    # also has /metrics, /healthz and /readyz; any address but loopback needs a token
  token:                      # better set as LAYERWATCH_SERVE__TOKEN
  publish: true               # with a `kafka` section, write the verdicts to the review and scores topics
  max_bytes: 4194304          # of a request's body
  max_texts: 1024             # in a request
  max_text_chars: 100000      # of one text; the model reads only as far as its token limit
  max_wait_seconds: 10        # refuse a request that would wait longer than this for other requests

review:                       # the console; scorers apply `precision` and `sample_rate`. See docs/review.md
  listen: "127.0.0.1:8470"    # any address but loopback needs a token; see docs/console.md
  url:                        # the console's address in alerts' links; by default http:// and `listen`
  store: review.db            # SQLite, on a local disk; one for each monitor
  token:                      # better set as LAYERWATCH_REVIEW__TOKEN
  user_header:                # behind a sign-in proxy, the header with the reviewer's name, such as X-Forwarded-Email
  retention_days: 30          # keep undecided items, and the texts that alerts quote, this long
  decided_retention_days:     # keep decided items this long after their last message or decision; by default for ever
  history_days: 366           # keep windows and incidents this long, without their users' text
  precision:                  # such as 0.8: send only the likeliest flags, so this share is OOD; see docs/precision.md
  max_per_hour:               # keep only this many new flags an hour, shared out among their topics
  sample_rate: 0              # queue this share of all messages at random; decisions on them are true labels
