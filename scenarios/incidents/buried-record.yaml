name: buried-record
description: A record fails and is left uncommitted, and the next record's commit covers it.
broker: kafka

incident:
  symptom: >
    The handler logs an error and skips the commit, so that the record will come again. It never
    does, and the group's lag is zero.
  fails: [lost]
  fix:
    description: Retry the record, or publish it to a dead-letter topic, before committing past it.
    change:
      routes:
        sink:
          fail:
            - { messages: "w10", then: reject }

routes:
  sink:
    window: 20
    ack: { cumulative: true }
    fail:
      - { messages: "w10", then: hold }

steps:
  - connect
  - start_workers
  - publish: { to: sink, count: 100 }
  - drain: { stall: 5s }
  - check: { lost: 0 }
  - check: { name: The rest settled, settled: 99, dead_lettered: "<= 1" }
