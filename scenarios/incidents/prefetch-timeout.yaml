name: prefetch-timeout
description: Prefetched messages wait in the client for longer than their ack timer runs.
broker: nats

incident:
  symptom: >
    Every job takes far less than ack_wait and none fails, yet under a backlog many run twice.
  fails: [repeated_deliveries]
  fix:
    description: Tell the server that held messages are in progress, or fetch fewer at a time.
    change:
      routes:
        sink: { ack: null }

routes:
  sink:
    queue:
      settings: { ack_wait: 3s }
    window: 500
    work: 100ms
    ack: { never_extend: true }

steps:
  - connect
  - start_workers
  - publish: { to: sink, count: 40 }
  - drain
  - check: { lost: 0, abandoned: 0 }
  - check: { repeated_deliveries: 0 }
