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
INSERT INTO runs VALUES (1, 'z87jn7', 'myebhuz675lu3aiopxs', 'finished', '/project', 1798888046005, 1, '{"id":"z87jn7","name":"finished","origin":"/project","fingerprint":"0a14304509029a16d4b50cde4800399ca746e3b8a0f493eae3f66726d598ef5d","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myebhuz6hcemczto41i","choice":0,"after":[],"awaited":[],"createdAt":1798888045867,"status":{"state":"ended","verdict":{"outcome":"done","endReason":"idle"},"endedAt":1798888046005},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":8,"lastEventAt":1798888046005,"elapsedMs":130,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":1,"models":[{"model":"lab/main","usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004}}],"taskDelivered":true,"replies":2,"turns":2,"toolCalls":1,"usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004},"answers":["There is one file."],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"model":"lab/main","lastReply":{"stop":"answer","empty":false}},"changed":[]}');
INSERT INTO runs VALUES (2, 'm34ckn', 'myebhvp508raobcynu7s', 'interrupted', '/project', NULL, 0, '{"id":"m34ckn","name":"interrupted","origin":"/project","fingerprint":"d81ca1e864f652d782e12b534ff719f30063d710b5cf05111fc67b598dee59a5","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myebhuz6hcemczto41i","choice":0,"after":[],"awaited":[],"createdAt":1798888046012,"status":{"state":"running"},"attempt":1,"cause":"start","inbox":[{"id":"myebhvpvwgeqcw6m54k","text":"a steer"}],"handled":["myebhvpvwgeqcw6m54k"],"hostDeaths":0,"progress":{"seq":4,"lastEventAt":1798888046039,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[{"model":"lab/main","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0}}],"taskDelivered":true,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"runningSince":1798888046015,"model":"lab/main"},"changed":[]}');
INSERT INTO runs VALUES (3, '36fq5s', 'myebhvq7sfojdoajjui', 'waiting', '/project', NULL, 0, '{"id":"36fq5s","name":"waiting","origin":"/project","fingerprint":"b5291cc74f7aef91c7c7cd3d5a51a27970ec2d505c9c85b0a2f5b829194c0678","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myebhuz6hcemczto41i","choice":0,"after":["m34ckn"],"awaited":["m34ckn"],"createdAt":1798888046052,"status":{"state":"queued"},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":1,"lastEventAt":1798888046052,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[],"taskDelivered":false,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[]},"changed":[]}');
INSERT INTO inputs VALUES ('z87jn7', 'count the files', '[]');
INSERT INTO inputs VALUES ('m34ckn', 'think hard', '[]');
INSERT INTO inputs VALUES ('36fq5s', 'go last', '[{"path":"/project/a.txt","text":"attached text"}]');
INSERT INTO environments VALUES ('m34ckn', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"b4b5ca1e-e678-464f-bbf9-d091f6fef9df","digests":{}}');
INSERT INTO environments VALUES ('36fq5s', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"07d5479a-b0b7-45cf-933e-dbf32fdeb10c","digests":{}}');
INSERT INTO spend VALUES ('2027-01-02', 'lab/main', '', 0.004);
INSERT INTO history VALUES ('z87jn7', 'planner', 'lab/main', 'done', 2, 130, 0.004);
PRAGMA user_version = 1;
