CREATE VIEW info AS
SELECT recorder, recorder_version, platform, os, driver_version, cuda_version, rank, framework,
       (SELECT json_extract(json, '$.command') FROM raw_recording) AS command,
       (SELECT json_extract(json, '$.ending.kind') FROM raw_recording) AS ending
FROM raw_origin;

CREATE VIEW quality AS
SELECT name, count, severity, meaning FROM raw_quality;

CREATE VIEW blind AS
SELECT start AS start_ns, "end" AS end_ns, "end" - start AS duration_ns FROM raw_blind;

CREATE VIEW devices AS
SELECT number AS device, name, compute_major, compute_minor, sm_count, copy_engines, memory_bytes
FROM raw_devices;

CREATE VIEW environment AS
SELECT p.pid, e.name, e.value
FROM raw_environment e JOIN raw_processes p ON p.id = e.process;

CREATE VIEW threads AS
SELECT t.id AS thread_id, p.pid, p.name AS process_name, t.tid, t.name
FROM raw_threads t JOIN raw_processes p ON p.id = t.process;

CREATE VIEW streams AS
SELECT s.id AS stream_id, p.pid, d.number AS device, c.number AS context, s.number AS stream,
       s.kind, s.kind_is_inferred
FROM raw_streams s
JOIN raw_contexts c ON c.id = s.context
JOIN raw_processes p ON p.id = c.process
JOIN raw_devices d ON d.id = c.device;

CREATE VIEW ops AS
SELECT o.id AS op, w.kind, w.label AS name,
       o.start AS start_ns, o."end" AS end_ns, o."end" - o.start AS duration_ns,
       s.pid, s.device, s.context, s.stream, s.stream_id, o.call, o.correlation,
       nullif(o.graph_node, 0) AS graph_node, o.channel,
       w.bytes, w.direction, w.from_memory, w.to_memory, w.is_migration,
       w.grid_x, w.grid_y, w.grid_z, w.block_x, w.block_y, w.block_z, w.registers_per_thread,
       w.static_shared_bytes, w.dynamic_shared_bytes, coalesce(t.text, w.label) AS full_name
FROM raw_ops o
JOIN raw_works w ON w.id = o.work
JOIN streams s ON s.stream_id = o.stream
LEFT JOIN raw_texts t ON t.id = w.name;

CREATE VIEW calls AS
SELECT c.id AS call, a.name,
       c.start AS start_ns, c."end" AS end_ns, c."end" - c.start AS duration_ns,
       t.pid, t.tid, t.thread_id, s.number AS stream, c.stream AS stream_id, c.event AS event_id,
       c.correlation, g.status, g.bytes, k.site, c.stack, c.is_open, c.is_nested, c.is_captured
FROM raw_calls c
JOIN raw_apis a ON a.id = c.api
JOIN threads t ON t.thread_id = c.thread
LEFT JOIN raw_streams s ON s.id = c.stream
LEFT JOIN raw_arguments g ON g.id = c.arguments
LEFT JOIN raw_stacks k ON k.id = c.stack;

CREATE VIEW frames AS
WITH RECURSIVE walk (stack, depth, frame, caller) AS (
    SELECT k.id, 0, p.frame, p.caller FROM raw_stacks k JOIN raw_paths p ON p.id = k.path
    UNION ALL
    SELECT w.stack, w.depth + 1, p.frame, p.caller FROM walk w JOIN raw_paths p ON p.id = w.caller
    ORDER BY 2 DESC, 1
)
SELECT w.stack, w.depth,
       (SELECT text FROM raw_texts WHERE id = f.function) AS function,
       (SELECT text FROM raw_texts WHERE id = f.file) AS file, f.line,
       (SELECT text FROM raw_texts WHERE id = f.module) AS module, f.is_python, f.is_user
FROM walk w
CROSS JOIN raw_frames f ON f.id = w.frame;

CREATE VIEW samples AS
SELECT s.state, s.start AS start_ns, s."end" AS end_ns, s."end" - s.start AS duration_ns,
       t.pid, t.tid, t.thread_id, k.site, s.stack, h.site AS holder_site, s.holder AS holder_stack
FROM raw_samples s
JOIN threads t ON t.thread_id = s.thread
LEFT JOIN raw_stacks k ON k.id = s.stack
LEFT JOIN raw_stacks h ON h.id = s.holder;

CREATE VIEW ranges AS
SELECT x.text AS name, r.kind,
       r.start AS start_ns, r."end" AS end_ns, r."end" - r.start AS duration_ns,
       t.pid, t.tid, t.thread_id
FROM raw_ranges r
JOIN raw_texts x ON x.id = r.name
JOIN threads t ON t.thread_id = r.thread;

CREATE VIEW overheads AS
SELECT kind, start AS start_ns, "end" AS end_ns, "end" - start AS duration_ns,
       thread AS thread_id, call
FROM raw_overheads;

CREATE VIEW collectives AS
SELECT x.function AS name, x.communicator, x.sequence, x.member, x.size, x.peer, x.bytes, x.datatype,
       x.start AS start_ns, x."end" AS end_ns, x."end" - x.start AS duration_ns,
       t.pid, t.tid, t.thread_id, k.site, x.stack, x.call, x.op, x.is_open, x.is_inferred
FROM raw_exchanges x
JOIN threads t ON t.thread_id = x.thread
LEFT JOIN raw_stacks k ON k.id = x.stack;
