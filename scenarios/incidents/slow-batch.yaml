name: slow-batch
description: A slow batch keeps the consumer from polling for longer than its group will wait.
broker: kafka

incident:
  symptom: >
    A slow batch finishes, its commit fails because the member is no longer in the group, and the
    whole batch runs again.
  fails: [repeated_executions, settlements_lost]
  fix:
    description: >
      Make the group wait longer than the slowest batch takes: raise max.poll.interval.ms, or lower
      max.poll.records.
    change:
      routes:
        sink: { heartbeat: 30s }

routes:
  sink:
    window: 1
    # The group waits for twice this long.
    heartbeat: 3s
    work:
      blocks_io: true
      slow: { messages: w10, attempts: 1, takes: 9s }

steps:
  - connect
  - start_workers
  - publish: { to: sink, count: 20 }
  - drain
  - check: { accounting: complete }
  - check: { repeated_executions: 0 }
  - check: { settlements_lost: 0 }
