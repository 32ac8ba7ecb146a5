BEGIN TRANSACTION;
CREATE TABLE batches (
     name TEXT,
     origin TEXT,
     file TEXT,
     id TEXT NOT NULL UNIQUE,
     PRIMARY KEY (name, origin, file)
   ) STRICT;
CREATE TABLE earlier_results (id TEXT, place INTEGER, result TEXT NOT NULL, PRIMARY KEY (id, place)) STRICT;
CREATE TABLE environments (id TEXT PRIMARY KEY, imprint TEXT NOT NULL) STRICT;
INSERT INTO "environments" VALUES('zh78ws','{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"f0c385a0-df96-4bdc-9933-fedc8a25e13a","digests":{}}');
CREATE TABLE history (
     id TEXT NOT NULL,
     agent TEXT NOT NULL,
     model TEXT NOT NULL,
     outcome TEXT NOT NULL,
     turns INTEGER NOT NULL,
     ms INTEGER NOT NULL,
     cost REAL NOT NULL,
     PRIMARY KEY (id, model)
   ) STRICT;
CREATE TABLE inputs (id TEXT PRIMARY KEY, task TEXT NOT NULL, attachments TEXT NOT NULL) STRICT;
INSERT INTO "inputs" VALUES('zh78ws','DO ask Which file? END','[]');
CREATE TABLE runs (
     position INTEGER PRIMARY KEY,
     id TEXT NOT NULL UNIQUE,
     request_key TEXT NOT NULL UNIQUE,
     name TEXT,
     origin TEXT NOT NULL,
     ended_at INTEGER,
     collected INTEGER NOT NULL DEFAULT 0,
     record TEXT NOT NULL
   ) STRICT;
INSERT INTO "runs" VALUES(1,'zh78ws','myiwilqo450or2m17ea','asker','/project',NULL,0,'{"id":"zh78ws","origin":"/project","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"off","login":[]}]},"variables":{},"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project shell 6149","fingerprint":"bfc2f3d3bccf4da48425aac126fbc2976ad28089d2c84ae0622046bf64a38645","secretVariables":[],"choice":0,"after":[],"awaited":[],"createdAt":1799165218508,"status":{"state":"queued"},"attempt":2,"cause":"recovery","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":9,"lastEventAt":1799165219044,"elapsedMs":514,"waitedMs":273,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":1,"models":[{"model":"lab/main","usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"cost":0.002}}],"taskDelivered":true,"replies":1,"turns":1,"toolCalls":1,"usage":{"input":100,"output":10,"cacheRead":0,"cacheWrite":0,"cost":0.002},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"model":"lab/main","lastReply":{"stop":"tools","empty":true}},"changed":[],"name":"asker"}');
CREATE TABLE settings (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name)) STRICT;
CREATE TABLE spend (
     day TEXT,
     machine TEXT,
     model TEXT,
     pool TEXT,
     agent TEXT,
     cost REAL NOT NULL,
     PRIMARY KEY (day, machine, model, pool, agent)
   ) STRICT;
INSERT INTO "spend" VALUES('2027-01-05','','lab/main','','planner',0.002);
CREATE UNIQUE INDEX runs_by_name ON runs (name, origin) WHERE name IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX runs_uncollected ON runs (origin) WHERE collected = 0;
CREATE INDEX history_by_turns ON history (agent, outcome, turns);
COMMIT;
PRAGMA user_version = 1;
