-- From format 1 to format 2. It only adds, and items.sampled may now be 2: see Kind in queue.py.
-- Statements are run one by one, so no comment here may hold a semicolon.

ALTER TABLE windows ADD COLUMN usual_flag_rate REAL;

CREATE TABLE surges (
    id TEXT PRIMARY KEY,
    onset INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    touched INTEGER NOT NULL,
    json BLOB NOT NULL
);

-- The items that are a surge's examples, of whatever kind.
CREATE TABLE surge_items (
    key INTEGER NOT NULL REFERENCES items ON DELETE CASCADE,
    surge TEXT NOT NULL,
    PRIMARY KEY (key, surge)
) WITHOUT ROWID;
CREATE INDEX by_surge ON surge_items (surge);

CREATE TABLE ageing_notices (
    id TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    touched INTEGER NOT NULL,
    json BLOB NOT NULL
);
