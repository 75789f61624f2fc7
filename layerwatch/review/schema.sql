-- Format 1. Times are ms since the epoch. Each later format is a migration, which a new store runs too.

-- One row for each distinct text. It is kept narrow, since counting and filtering scan it.
CREATE TABLE items (
    key INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so a stale page cannot decide on another item
    digest BLOB NOT NULL,
    sampled INTEGER NOT NULL,
    p_value REAL NOT NULL,
    score REAL NOT NULL,
    prediction TEXT,
    segment TEXT,
    count INTEGER NOT NULL,
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    hour INTEGER NOT NULL,  -- whose budget it takes
    touched INTEGER NOT NULL,  -- by this machine's clock: its last arrival or decision
    version INTEGER NOT NULL DEFAULT 0,  -- the action in force
    decision TEXT,  -- that action's, for the indexes
    UNIQUE (digest, sampled)
);
CREATE INDEX strangest ON items (p_value, score DESC);
CREATE INDEX strangest_by_decision ON items (decision, sampled, p_value, score DESC);
CREATE INDEX newest ON items (last_seen DESC);
CREATE INDEX repeats ON items (count DESC, p_value, score DESC);
CREATE INDEX by_hour ON items (hour, sampled, p_value, score DESC);
CREATE INDEX by_prediction ON items (prediction);
CREATE INDEX by_segment ON items (segment);

CREATE TABLE records (
    key INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    snippet TEXT NOT NULL,
    embedding BLOB NOT NULL,  -- int8
    json BLOB NOT NULL  -- the first review record with this text
);

-- Trigrams find part of a word, also in languages without spaces.
CREATE VIRTUAL TABLE texts USING fts5 (folded, tokenize = 'trigram case_sensitive 1', columnsize = 0);
CREATE TRIGGER forget_text AFTER DELETE ON items BEGIN
    DELETE FROM texts WHERE rowid = old.key;
END;

-- A hash of each message's id and text, so that a redelivery counts once.
CREATE TABLE seen (hash BLOB PRIMARY KEY, touched INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE over_budget (hour INTEGER PRIMARY KEY, messages INTEGER NOT NULL, touched INTEGER NOT NULL);

CREATE TABLE actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    decision TEXT CHECK (decision IN ('normal', 'out_of_scope', 'new_class')),  -- NULL reopens
    label TEXT,
    reviewer TEXT,
    time INTEGER NOT NULL
);

CREATE TABLE changes (
    key INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    action INTEGER NOT NULL,
    previous INTEGER NOT NULL,
    PRIMARY KEY (key, action)
) WITHOUT ROWID;
CREATE INDEX by_action ON changes (action);

CREATE TABLE windows (
    id TEXT PRIMARY KEY,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    scored INTEGER NOT NULL,
    flagged INTEGER NOT NULL,
    false_flag_rate REAL,
    calibration_rows INTEGER,
    touched INTEGER NOT NULL
);
CREATE INDEX by_end ON windows (end);

CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    onset INTEGER NOT NULL,
    resolved INTEGER NOT NULL,
    position INTEGER NOT NULL,
    touched INTEGER NOT NULL,
    json BLOB NOT NULL
);

-- The last record read of each partition.
CREATE TABLE positions (
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    timestamp INTEGER,
    PRIMARY KEY (topic, partition)
) WITHOUT ROWID;
