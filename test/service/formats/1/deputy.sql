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
CREATE UNIQUE INDEX runs_by_name ON runs (name, origin) WHERE name IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX runs_uncollected ON runs (origin) WHERE collected = 0;
CREATE TABLE inputs (id TEXT PRIMARY KEY, task TEXT NOT NULL, attachments TEXT NOT NULL) STRICT;
CREATE TABLE earlier_results (id TEXT, place INTEGER, result TEXT NOT NULL, PRIMARY KEY (id, place)) STRICT;
CREATE TABLE environments (id TEXT PRIMARY KEY, imprint TEXT NOT NULL) STRICT;
CREATE TABLE settings (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name)) STRICT;
CREATE TABLE spend (day TEXT, model TEXT, pool TEXT, cost REAL NOT NULL, PRIMARY KEY (day, model, pool)) STRICT;
CREATE TABLE history (
     id TEXT PRIMARY KEY,
     agent TEXT NOT NULL,
     model TEXT NOT NULL,
     outcome TEXT NOT NULL,
     turns INTEGER NOT NULL,
     ms INTEGER NOT NULL,
     cost REAL NOT NULL
   ) STRICT;
CREATE INDEX history_by_turns ON history (agent, outcome, turns);
INSERT INTO runs VALUES (1, 'wk6f76', 'mye7kjnim6hx68glt9h', 'finished', '/project', 1798881453094, 1, '{"id":"wk6f76","name":"finished","origin":"/project","fingerprint":"363c7b5945701e4f1054f039738a79fa7a8f367173ec7d25d8c85930141a081f","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"caller":"/project mye7kjnhunb6xglhs09","choice":0,"after":[],"awaited":[],"createdAt":1798881452942,"status":{"state":"ended","verdict":{"outcome":"done","endReason":"idle"},"endedAt":1798881453094},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":8,"lastEventAt":1798881453094,"elapsedMs":145,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":1,"models":[{"model":"lab/main","usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004}}],"taskDelivered":true,"replies":2,"turns":2,"toolCalls":1,"usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004},"answers":["There is one file."],"cutOff":false,"remarks":[],"openTools":[],"warnings":[],"model":"lab/main","lastReply":{"stop":"answer","empty":false}}}');
INSERT INTO runs VALUES (2, 'jq4stt', 'mye7kkkov2ck7my6bl', 'interrupted', '/project', NULL, 0, '{"id":"jq4stt","name":"interrupted","origin":"/project","fingerprint":"cb7962a67a7fe87b4bb9a5c67b2632203e80b43ebb0f9a08d75cb2cee2d557f3","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"caller":"/project mye7kjnhunb6xglhs09","choice":0,"after":[],"awaited":[],"createdAt":1798881453101,"status":{"state":"running"},"attempt":1,"cause":"start","inbox":[{"id":"mye7kkllnziz5apia9m","text":"a steer"}],"handled":["mye7kkllnziz5apia9m"],"hostDeaths":0,"progress":{"seq":4,"lastEventAt":1798881453133,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[{"model":"lab/main","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0}}],"taskDelivered":true,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"warnings":[],"runningSince":1798881453103,"model":"lab/main"}}');
INSERT INTO runs VALUES (3, 'mpgmkb', 'mye7kkluoa5bc58k5sl', 'waiting', '/project', NULL, 0, '{"id":"mpgmkb","name":"waiting","origin":"/project","fingerprint":"aecca40d9093e5f56e2f9fa18c2b9c7cfc2c83950feec9acd9091eca325db0b9","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"caller":"/project mye7kjnhunb6xglhs09","choice":0,"after":["jq4stt"],"awaited":["jq4stt"],"createdAt":1798881453142,"status":{"state":"queued"},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":1,"lastEventAt":1798881453142,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[],"taskDelivered":false,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"warnings":[]}}');
INSERT INTO inputs VALUES ('wk6f76', 'count the files', '[]');
INSERT INTO inputs VALUES ('jq4stt', 'think hard', '[]');
INSERT INTO inputs VALUES ('mpgmkb', 'go last', '[{"path":"/project/a.txt","text":"attached text"}]');
INSERT INTO environments VALUES ('jq4stt', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"a39b2180-9da4-4f5c-b02c-1d35c8f2036d","digests":{}}');
INSERT INTO environments VALUES ('mpgmkb', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"7208406e-7165-428e-b703-50c73aed9bcf","digests":{}}');
INSERT INTO spend VALUES ('2027-01-02', 'lab/main', '', 0.004);
INSERT INTO history VALUES ('wk6f76', 'planner', 'lab/main', 'done', 2, 145, 0.004);
PRAGMA user_version = 1;
