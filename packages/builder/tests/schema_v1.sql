-- A file of schema version 1: the node a has completed, and payer waits for approval.
BEGIN TRANSACTION;
CREATE TABLE agentskit_batches (
    log INTEGER NOT NULL, version INTEGER NOT NULL, batch TEXT NOT NULL, UNIQUE (log, version)
);
INSERT INTO "agentskit_batches" VALUES(1,1372602222,'3e463f31 [1372602222,{"v":1,"type":"RunStarted","run_id":"21aadadb-4159-499c-be63-48ef83ce4555/a/3fc767c0c5f67c4989217f1b","messages":[{"type":"Message","role":"user","parts":[{"type":"Text","text":"go"}]}]}]');
INSERT INTO "agentskit_batches" VALUES(1,4800139429,'f64bd99e [4800139429,{"v":1,"type":"StepStarted","step":1,"request":{"type":"Request","messages":[],"system":"a"}},{"v":1,"type":"Done","message":{"type":"Message","role":"assistant","parts":[{"type":"Text","text":"a says hi"}]},"usage":{"type":"Usage","input_tokens":10,"output_tokens":5},"model":"scripted:model"},{"v":1,"type":"RunFinished","result":{"type":"RunResult","run_id":"21aadadb-4159-499c-be63-48ef83ce4555/a/3fc767c0c5f67c4989217f1b","content":"a says hi","steps":1,"usage":{"type":"Usage","input_tokens":10,"output_tokens":5},"duration":0.0030000520000612596,"finish":"stop"}}]');
INSERT INTO "agentskit_batches" VALUES(2,1382300985,'216d4451 [1382300985,{"v":1,"type":"RunStarted","run_id":"21aadadb-4159-499c-be63-48ef83ce4555/payer/d9a71e036fed99e0a5e90320","messages":[{"type":"Message","role":"user","parts":[{"type":"Text","text":"go\n\n---\n\na says hi"}]}]}]');
INSERT INTO "agentskit_batches" VALUES(2,3757755649,'34500783 [3757755649,{"v":1,"type":"StepStarted","step":1,"request":{"type":"Request","messages":[],"system":"payer","tools":[{"type":"Tool","name":"pay","description":"Pays.","schema":{"type":"object","properties":{}},"requires_confirmation":true}]}},{"v":1,"type":"Done","message":{"type":"Message","role":"assistant","parts":[{"type":"ToolCall","id":"call_1_1","name":"pay","arguments":{"cents":5}}]},"finish":"tool_calls","usage":{"type":"Usage","input_tokens":10,"output_tokens":5},"model":"scripted:model"}]');
INSERT INTO "agentskit_batches" VALUES(2,5363779752,'1f06121d [5363779752,{"v":1,"type":"ApprovalRequested","call":{"type":"PendingCall","id":"call_1_1","name":"pay","arguments":{"cents":5}}},{"v":1,"type":"RunFinished","result":{"type":"RunResult","run_id":"21aadadb-4159-499c-be63-48ef83ce4555/payer/d9a71e036fed99e0a5e90320","status":"paused","steps":1,"usage":{"type":"Usage","input_tokens":10,"output_tokens":5},"duration":0.08729823400062742,"finish":"tool_calls","pending":[{"type":"PendingCall","id":"call_1_1","name":"pay","arguments":{"cents":5}}]}}]');
CREATE TABLE agentskit_format (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "agentskit_format" VALUES('logs',1);
CREATE TABLE agentskit_logs (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL,
    version INTEGER NOT NULL DEFAULT 0, size INTEGER NOT NULL DEFAULT 0,
    updated REAL, label TEXT, status TEXT, session TEXT, UNIQUE (kind, key)
);
INSERT INTO "agentskit_logs" VALUES(1,'run','624bd9e98c94ed6225a438db01e1edaa',4800139429,4,1.79907254335487365717e+09,'13d87df8 ["21aadadb-4159-499c-be63-48ef83ce4555/a/3fc767c0c5f67c4989217f1b","completed","21aadadb-4159-499c-be63-48ef83ce4555",1799072543.3548737,0.0,0.003046632000405225]','completed','64a83339185bed6a0da468e68ce3cb20');
INSERT INTO "agentskit_logs" VALUES(2,'run','4c86aed53a5988bbb15cdd7b686c4507',5363779752,5,1.79907254344447755812e+09,'5f3a8c2b ["21aadadb-4159-499c-be63-48ef83ce4555/payer/d9a71e036fed99e0a5e90320","paused","21aadadb-4159-499c-be63-48ef83ce4555",1799072543.4444776,0.0,0.0874135270005354]','paused','64a83339185bed6a0da468e68ce3cb20');
CREATE TABLE events (
        execution_id TEXT NOT NULL, last_id INTEGER NOT NULL, frames BLOB NOT NULL,
        PRIMARY KEY (execution_id, last_id)
    );
INSERT INTO "events" VALUES('21aadadb-4159-499c-be63-48ef83ce4555',6,X'69643A20310A6576656E743A20657865637574696F6E5F73746172740A646174613A207B2274797065223A22657865637574696F6E5F7374617274222C22657865637574696F6E4964223A2232316161646164622D343135392D343939632D626536332D343865663833636534353535227D0A0A69643A20320A6576656E743A206167656E745F73746172740A646174613A207B2274797065223A226167656E745F7374617274222C226167656E744964223A2261222C226167656E744E616D65223A2261222C22617474656D7074223A317D0A0A69643A20330A6576656E743A206167656E745F746F6B656E0A646174613A207B2274797065223A226167656E745F746F6B656E222C226167656E744964223A2261222C22746F6B656E223A2261227D0A0A69643A20340A6576656E743A206167656E745F746F6B656E0A646174613A207B2274797065223A226167656E745F746F6B656E222C226167656E744964223A2261222C22746F6B656E223A222073617973227D0A0A69643A20350A6576656E743A206167656E745F746F6B656E0A646174613A207B2274797065223A226167656E745F746F6B656E222C226167656E744964223A2261222C22746F6B656E223A22206869227D0A0A69643A20360A6576656E743A206167656E745F646F6E650A646174613A207B2274797065223A226167656E745F646F6E65222C226167656E744964223A2261222C226167656E74526573756C74223A7B226167656E744964223A2261222C226167656E744E616D65223A2261222C22737461747573223A22636F6D706C65746564222C226F7574707574223A22612073617973206869222C226572726F72223A6E756C6C2C226D6F64656C223A2273637269707465643A6D6F64656C222C22696E707574546F6B656E73223A31302C226F7574707574546F6B656E73223A352C22636F7374557364223A6E756C6C2C226475726174696F6E4D73223A31312C22617474656D707473223A312C22726575736564223A66616C73652C22737461727465644174223A22323032372D30312D30345431343A32323A32332E3334343030305A222C22636F6D706C657465644174223A22323032372D30312D30345431343A32323A32332E3335353030305A222C2270656E64696E67223A5B5D7D7D0A0A');
INSERT INTO "events" VALUES('21aadadb-4159-499c-be63-48ef83ce4555',7,X'69643A20370A6576656E743A206167656E745F73746172740A646174613A207B2274797065223A226167656E745F7374617274222C226167656E744964223A227061796572222C226167656E744E616D65223A227061796572222C22617474656D7074223A317D0A0A');
INSERT INTO "events" VALUES('21aadadb-4159-499c-be63-48ef83ce4555',8,X'69643A20380A6576656E743A20617070726F76616C5F7265717565737465640A646174613A207B2274797065223A22617070726F76616C5F726571756573746564222C226167656E744964223A227061796572222C2270656E64696E67223A5B7B226964223A2270617965722F63616C6C5F315F31222C226167656E744964223A227061796572222C22726561736F6E223A22617070726F76616C222C2274657874223A22222C22746F6F6C223A22706179222C22617267756D656E7473223A7B2263656E7473223A357D7D5D7D0A0A');
INSERT INTO "events" VALUES('21aadadb-4159-499c-be63-48ef83ce4555',9,X'69643A20390A6576656E743A20657865637574696F6E5F7061757365640A646174613A207B2274797065223A22657865637574696F6E5F706175736564222C2270656E64696E67223A5B7B226964223A2270617965722F63616C6C5F315F31222C226167656E744964223A227061796572222C22726561736F6E223A22617070726F76616C222C2274657874223A22222C22746F6F6C223A22706179222C22617267756D656E7473223A7B2263656E7473223A357D7D5D7D0A0A');
CREATE TABLE execution_nodes (
        execution_id TEXT NOT NULL, node_id TEXT NOT NULL, state TEXT NOT NULL,
        PRIMARY KEY (execution_id, node_id)
    );
INSERT INTO "execution_nodes" VALUES('21aadadb-4159-499c-be63-48ef83ce4555','a','{"shown":{"agentId":"a","agentName":"a","status":"completed","output":"a says hi","error":null,"model":"scripted:model","inputTokens":10,"outputTokens":5,"costUsd":null,"durationMs":11,"attempts":1,"reused":false,"startedAt":"2027-01-04T14:22:23.344000Z","completedAt":"2027-01-04T14:22:23.355000Z","pending":[]},"result":{"node_id":"a","status":"completed","key":"3fc767c0c5f67c4989217f1b","output":"a says hi","error":null,"pending":[],"usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0},"cost":null,"duration":0.011496012999486993,"attempts":1,"reused":false,"had_effects":false,"restarts":0},"decisions":[]}');
INSERT INTO "execution_nodes" VALUES('21aadadb-4159-499c-be63-48ef83ce4555','payer','{"shown":{"agentId":"payer","agentName":"payer","status":"paused","output":"","error":null,"model":"scripted:model","inputTokens":10,"outputTokens":5,"costUsd":null,"durationMs":89,"attempts":1,"reused":false,"startedAt":"2027-01-04T14:22:23.356000Z","completedAt":null,"pending":[{"id":"payer/call_1_1","agentId":"payer","reason":"approval","text":"","tool":"pay","arguments":{"cents":5}}]},"result":{"node_id":"payer","status":"paused","key":"d9a71e036fed99e0a5e90320","output":"","error":null,"pending":[{"id":"payer/call_1_1","node_id":"payer","reason":"approval","text":"","tool":"pay","arguments":{"cents":5}}],"usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0},"cost":null,"duration":0.08884164999835775,"attempts":1,"reused":false,"had_effects":true,"restarts":0},"decisions":[]}');
CREATE TABLE execution_texts (id TEXT PRIMARY KEY, input TEXT NOT NULL, output TEXT);
INSERT INTO "execution_texts" VALUES('21aadadb-4159-499c-be63-48ef83ce4555','go',NULL);
CREATE TABLE executions (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, run_id TEXT NOT NULL,
        pipeline_id TEXT NOT NULL, pipeline_name TEXT NOT NULL, pipeline_revision INTEGER NOT NULL,
        rerun_of TEXT, status TEXT NOT NULL, input_preview TEXT NOT NULL,
        total_input_tokens INTEGER NOT NULL, total_output_tokens INTEGER NOT NULL,
        total_cost_usd REAL, duration_ms INTEGER NOT NULL, started_at INTEGER NOT NULL,
        completed_at INTEGER, error TEXT
    );
INSERT INTO "executions" VALUES(1,'21aadadb-4159-499c-be63-48ef83ce4555','21aadadb-4159-499c-be63-48ef83ce4555','c8c42b5d-0286-4be1-9199-b3183aca2fc8','Test',1,NULL,'paused','go',20,10,NULL,105,1799072543342,NULL,NULL);
CREATE TABLE pipelines (
        id TEXT PRIMARY KEY, position INTEGER NOT NULL UNIQUE, name TEXT NOT NULL,
        description TEXT NOT NULL, revision INTEGER NOT NULL, node_count INTEGER NOT NULL,
        created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL
    );
INSERT INTO "pipelines" VALUES('c8c42b5d-0286-4be1-9199-b3183aca2fc8',1,'Test','',1,2,1799072543335,1799072543335);
CREATE TABLE revisions (
        pipeline_id TEXT NOT NULL, revision INTEGER NOT NULL, name TEXT NOT NULL,
        node_count INTEGER NOT NULL, updated_at INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (pipeline_id, revision)
    );
INSERT INTO "revisions" VALUES('c8c42b5d-0286-4be1-9199-b3183aca2fc8',1,'Test',2,1799072543335,'{"id":"c8c42b5d-0286-4be1-9199-b3183aca2fc8","name":"Test","description":"","nodes":[{"id":"a","name":"a","kind":"agent","systemPrompt":"a","model":null,"tools":[],"skills":[],"function":null,"retries":0,"retryDelay":1.0,"timeout":null,"position":null},{"id":"payer","name":"payer","kind":"agent","systemPrompt":"payer","model":null,"tools":["pay"],"skills":[],"function":null,"retries":0,"retryDelay":1.0,"timeout":null,"position":null}],"edges":[{"source":"a","target":"payer","condition":null,"id":null}],"createdAt":"2027-01-04T14:22:23.335000Z","updatedAt":"2027-01-04T14:22:23.335000Z","revision":1}');
CREATE INDEX executions_by_run ON executions (run_id);
CREATE INDEX executions_by_pipeline ON executions (pipeline_id);
CREATE INDEX executions_by_status ON executions (status);
CREATE INDEX executions_by_both ON executions (pipeline_id, status);
CREATE INDEX executions_by_time ON executions (
        started_at, pipeline_id, status, duration_ms, total_input_tokens, total_output_tokens,
        total_cost_usd
    );
CREATE INDEX agentskit_by_status ON agentskit_logs (status, kind)
    WHERE status IS NOT NULL;
CREATE INDEX agentskit_by_session ON agentskit_logs (session, status, kind)
    WHERE session IS NOT NULL;
CREATE VIEW agentskit_writes (
    kind, key, expected, version, replacing, batch, size, updated, label, status, session
) AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 WHERE 0;
CREATE TRIGGER agentskit_write INSTEAD OF INSERT ON agentskit_writes BEGIN
    INSERT OR IGNORE INTO agentskit_logs (kind, key)
        SELECT new.kind, new.key WHERE new.expected = 0;
    UPDATE agentskit_logs SET version = new.version, updated = new.updated, label = new.label,
        size = new.size + CASE WHEN new.replacing THEN 0 ELSE size END
        WHERE kind = new.kind AND key = new.key AND version = new.expected;
    SELECT RAISE(ABORT, 'stale') WHERE changes() = 0;
    -- Apart, because setting an indexed column rewrites its index even if the value is the same.
    UPDATE agentskit_logs SET status = new.status, session = new.session
        WHERE kind = new.kind AND key = new.key
        AND (status IS NOT new.status OR session IS NOT new.session);
    DELETE FROM agentskit_batches WHERE new.replacing
        AND log = (SELECT id FROM agentskit_logs WHERE kind = new.kind AND key = new.key);
    INSERT INTO agentskit_batches SELECT id, new.version, new.batch FROM agentskit_logs
        WHERE kind = new.kind AND key = new.key AND new.batch IS NOT NULL;
END;
COMMIT;
PRAGMA user_version = 1;
