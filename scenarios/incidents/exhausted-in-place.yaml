name: exhausted-in-place
description: A failing message is left to the ack timer until max_deliver is used up.
broker: nats

incident:
  symptom: >
    The consumer shows nothing pending and nothing awaiting an ack, and there are no dead letters.
    One job never happened, and the stream is not empty.
  fails: [drain, abandoned]
  fix:
    description: Nak the message, and at its last attempt publish it to a stream of dead letters.
    change:
      routes:
        sink:
          ack: null
          fail:
            - { messages: w7, then: requeue }

routes:
  sink:
    queue:
      settings: { ack_wait: 1s, max_deliver: 3 }
    ack: { never_extend: true }
    fail:
      - { messages: w7, then: hold }

steps:
  - connect
  - start_workers
  - publish: { to: sink, count: 20 }
  - drain: { stall: 3s }
  - check: { abandoned: 0 }
  - check: { name: The rest settled, settled: 19, lost: 0, dead_lettered: "<= 1" }
