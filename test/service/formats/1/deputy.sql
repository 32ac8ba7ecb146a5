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
CREATE TABLE batches (
     name TEXT,
     origin TEXT,
     file TEXT,
     id TEXT NOT NULL UNIQUE,
     PRIMARY KEY (name, origin, file)
   ) STRICT;
CREATE TABLE environments (id TEXT PRIMARY KEY, imprint TEXT NOT NULL) STRICT;
CREATE TABLE settings (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name)) STRICT;
CREATE TABLE spend (day TEXT, model TEXT, pool TEXT, cost REAL NOT NULL, PRIMARY KEY (day, model, pool)) STRICT;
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
CREATE INDEX history_by_turns ON history (agent, outcome, turns);
INSERT INTO runs VALUES (1, '7w53c2', 'myea513z5aed41vqi1f', 'finished', '/project', 1798885767549, 1, '{"id":"7w53c2","name":"finished","origin":"/project","fingerprint":"d3e1200faa40aefc4fdb35e5c0f50a31b2959b1491c58f4033d8f055ce498ab7","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myea513ycgkvac1mh3l","choice":0,"after":[],"awaited":[],"createdAt":1798885767447,"status":{"state":"ended","verdict":{"outcome":"done","endReason":"idle"},"endedAt":1798885767549},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":8,"lastEventAt":1798885767549,"elapsedMs":95,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":1,"models":[{"model":"lab/main","usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004}}],"taskDelivered":true,"replies":2,"turns":2,"toolCalls":1,"usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004},"answers":["There is one file."],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"model":"lab/main","lastReply":{"stop":"answer","empty":false}},"changed":[]}');
INSERT INTO runs VALUES (2, 'hzf6bn', 'myea51mqbo06mthvrl5', 'interrupted', '/project', NULL, 0, '{"id":"hzf6bn","name":"interrupted","origin":"/project","fingerprint":"0c84118ca59d24324c9466277b3fd924ee7d46cc3cc1a91b7627124f4f1fd8f4","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myea513ycgkvac1mh3l","choice":0,"after":[],"awaited":[],"createdAt":1798885767558,"status":{"state":"running"},"attempt":1,"cause":"start","inbox":[{"id":"myea51ng214vqkf99qa","text":"a steer"}],"handled":["myea51ng214vqkf99qa"],"hostDeaths":0,"progress":{"seq":4,"lastEventAt":1798885767583,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[{"model":"lab/main","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0}}],"taskDelivered":true,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"runningSince":1798885767560,"model":"lab/main"},"changed":[]}');
INSERT INTO runs VALUES (3, 'hhh9h5', 'myea51nqtyfeh4x1crm', 'waiting', '/project', NULL, 0, '{"id":"hhh9h5","name":"waiting","origin":"/project","fingerprint":"ff5696f81742f7a000c376487a120c5f82c48357793b698a29a94fa963f8c901","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myea513ycgkvac1mh3l","choice":0,"after":["hzf6bn"],"awaited":["hzf6bn"],"createdAt":1798885767594,"status":{"state":"queued"},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":1,"lastEventAt":1798885767594,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[],"taskDelivered":false,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[]},"changed":[]}');
INSERT INTO inputs VALUES ('7w53c2', 'count the files', '[]');
INSERT INTO inputs VALUES ('hzf6bn', 'think hard', '[]');
INSERT INTO inputs VALUES ('hhh9h5', 'go last', '[{"path":"/project/a.txt","text":"attached text"}]');
INSERT INTO environments VALUES ('hzf6bn', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"0830583b-7dc3-48e7-9d30-1f7a7ffb325e","digests":{}}');
INSERT INTO environments VALUES ('hhh9h5', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"3c8c687d-8733-49fb-8375-72daad642743","digests":{}}');
INSERT INTO spend VALUES ('2027-01-02', 'lab/main', '', 0.004);
INSERT INTO history VALUES ('7w53c2', 'planner', 'lab/main', 'done', 2, 95, 0.004);
PRAGMA user_version = 1;
