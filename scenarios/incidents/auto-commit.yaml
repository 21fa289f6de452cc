name: auto-commit
description: Offsets are committed as records are polled, and the worker is killed with work in hand.
broker: kafka

incident:
  symptom: >
    After a crash some records were never worked on. The group's lag is zero, and the consumer has
    its library's default settings.
  fails: [lost]
  fix:
    description: >
      Store or commit an offset only once its work is done. On librdkafka, set
      enable.auto.offset.store=false and call store_offsets.
    change:
      routes:
        sink: { ack: null }

routes:
  sink:
    window: 20
    concurrency: 4
    work: 20ms
    ack: { when: before }

steps:
  - connect
  - start_workers
  - fault: { kill: sink, when: { executed: 25% }, for: 200ms }
  - publish: { to: sink, count: 200 }
  - drain: { stall: 5s }
  - check: { lost: 0 }
  - check: { execution_amplification: "<= in_flight" }
