name: default-persistence
description: Redis runs with its default persistence, a snapshot now and then, and is killed.
broker:
  name: redis
  settings: [appendonly no, save 3600 1 300 100 60 10000]

incident:
  symptom: >
    After a crash the stream is gone, with its group and its backlog. Every publish was confirmed,
    and clean restarts never lost anything.
  fails: [policy, lost]
  fix:
    description: Turn the append-only file on.
    change:
      broker: { settings: null }

routes:
  sink:
    concurrency: 8

steps:
  - connect
  - policy
  - publish: { to: sink, count: 100 }
  - fault: { kill: broker, for: 100ms }
  - start_workers
  - drain: { stall: 3s }
  - check: { lost: 0 }
