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
CREATE TABLE spend (
     day TEXT,
     machine TEXT,
     model TEXT,
     pool TEXT,
     agent TEXT,
     cost REAL NOT NULL,
     PRIMARY KEY (day, machine, model, pool, agent)
   ) STRICT;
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
INSERT INTO runs VALUES (1, 'brpqsw', 'myedrrsv7gn5h4vuvfe', 'finished', '/project', 1798891868598, 1, '{"id":"brpqsw","name":"finished","origin":"/project","fingerprint":"15b3c95c47eacd9cf2a29afcd599b913700dc5e1b074e5701f5632dc9189ccc3","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myedrrsup1gi377twjo","choice":0,"after":[],"awaited":[],"createdAt":1798891868457,"status":{"state":"ended","verdict":{"outcome":"done","endReason":"idle"},"endedAt":1798891868598},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":8,"lastEventAt":1798891868598,"elapsedMs":128,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":1,"models":[{"model":"lab/main","usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004}}],"taskDelivered":true,"replies":2,"turns":2,"toolCalls":1,"usage":{"input":200,"output":20,"cacheRead":0,"cacheWrite":0,"cost":0.004},"answers":["There is one file."],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"model":"lab/main","lastReply":{"stop":"answer","empty":false}},"changed":[]}');
INSERT INTO runs VALUES (2, '2sthfr', 'myedrt89q2vym1lwjvl', 'interrupted', '/project', NULL, 0, '{"id":"2sthfr","name":"interrupted","origin":"/project","fingerprint":"1e1d717f22566734dec39217da0c0fd8ef5c6fb514bf5ba9dfcd1f01af5483d2","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myedrrsup1gi377twjo","choice":0,"after":[],"awaited":[],"createdAt":1798891868603,"status":{"state":"running"},"attempt":1,"cause":"start","inbox":[{"id":"myedrt9120mz8b6db5v","text":"a steer"}],"handled":["myedrt9120mz8b6db5v"],"hostDeaths":0,"progress":{"seq":4,"lastEventAt":1798891868631,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[{"model":"lab/main","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0}}],"taskDelivered":true,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[],"runningSince":1798891868605,"model":"lab/main"},"changed":[]}');
INSERT INTO runs VALUES (3, '89dpmv', 'myedrt9fpcct7vpyqsi', 'waiting', '/project', NULL, 0, '{"id":"89dpmv","name":"waiting","origin":"/project","fingerprint":"7cde26b831865da112d60081f25c58da528c9eb3e880d8a0e9d1db653585e552","plan":{"agent":"planner","instructions":"You write a plan that someone else will carry out without being able to ask you anything. Read the code that the goal touches first: a plan must not name a file, function or command that you have not seen.\n\nChoose the smallest design that meets the goal and fits what is there. Give:\n\n1. The approach, in a few sentences, and why it beats the obvious alternative.\n2. Numbered steps, each with its files, its change, and the command or observation that shows it worked. Mark the steps that can run side by side.\n3. The risks, and the decisions that only the caller can make.","promptMode":"replace","projectContext":true,"access":"read","tools":["read","grep","find","ls","ask_caller"],"extensions":[],"skills":[],"cwd":"/project","ownProcess":false,"offline":false,"budget":{},"retry":{"maxRetries":6,"baseDelayMs":1000},"guard":{"sandbox":true,"network":true,"write":[],"read":[],"hide":[],"gpu":false,"devices":[],"pass":[]},"verify":[],"mendRounds":2,"checkTimeoutMs":1800000,"askTimeoutMs":600000,"chain":[{"model":"lab/main","thinking":"medium","login":[]}]},"variables":{},"secretVariables":[],"gitEnv":{"HOME":"/home","PATH":"/usr/bin:/bin"},"caller":"/project myedrrsup1gi377twjo","choice":0,"after":["2sthfr"],"awaited":["2sthfr"],"createdAt":1798891868646,"status":{"state":"queued"},"attempt":1,"cause":"start","inbox":[],"handled":[],"hostDeaths":0,"progress":{"seq":1,"lastEventAt":1798891868646,"elapsedMs":0,"waitedMs":0,"baseline":{"turns":0,"toolCalls":0,"cost":0,"timeMs":0},"endedAttempt":0,"models":[],"taskDelivered":false,"replies":0,"turns":0,"toolCalls":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"cost":0},"answers":[],"cutOff":false,"remarks":[],"openTools":[],"verification":[],"isVerified":false,"mendRounds":0,"commands":[],"warnings":[]},"changed":[]}');
INSERT INTO inputs VALUES ('brpqsw', 'count the files', '[]');
INSERT INTO inputs VALUES ('2sthfr', 'think hard', '[]');
INSERT INTO inputs VALUES ('89dpmv', 'go last', '[{"path":"/project/a.txt","text":"attached text"}]');
INSERT INTO environments VALUES ('2sthfr', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"b060d1f7-0cbf-4eae-aacd-2c4cf2748251","digests":{}}');
INSERT INTO environments VALUES ('89dpmv', '{"plain":{"HOME":"/home","PATH":"/usr/bin:/bin","PI_OFFLINE":"1"},"salt":"e6972dae-d034-401e-91b5-17b880fb37a5","digests":{}}');
INSERT INTO spend VALUES ('2027-01-02', '', 'lab/main', '', 'planner', 0.004);
INSERT INTO history VALUES ('brpqsw', 'planner', 'lab/main', 'done', 2, 128, 0.004);
PRAGMA user_version = 1;
