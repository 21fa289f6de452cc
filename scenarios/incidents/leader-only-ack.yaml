name: leader-only-ack
description: The producer waits for the leader alone (acks=1), and that leader is cut off from its peers.
broker: kafka-cluster

incident:
  symptom: >
    Every send succeeded, and a few seconds' worth of records are missing from one partition. A
    broker logged that it truncated its log as it rejoined.
  fails: [lost]
  fix:
    description: Publish with acks=all, to a topic with min.insync.replicas of 2.
    change:
      producer: { persistent: true }

producer:
  # On Kafka, this is acks=1.
  persistent: false

routes:
  sink:
    concurrency: 8
    heartbeat: 3s
    queue: { kind: ordered }

steps:
  - connect
  - start_workers
  # Long enough for the others to elect a controller, and for that to give the leader up.
  - fault: { partition: leader of sink, when: { published: 20% }, for: 22s }
  - publish: { to: sink, count: 600, rate: 200/s }
  # The group's coordinator may have been on that node too, and an election can take 20s.
  - drain: { stall: 30s }
  - check: { lost: 0 }
