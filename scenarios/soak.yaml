name: soak
description: Steady load while you restart or upgrade the broker from outside. Nothing is lost.

params:
  SOAK_MESSAGES: 300000
  SOAK_RATE: 500
  SOAK_BACKLOG: 1000
  SOAK_OUTAGES: 1
  SOAK_LONGEST_OUTAGE: 5m

routes:
  live:
    concurrency: 32
    window: 200
  # Workers that keep up leave a broker little to lose, so this route waits until the end.
  backlog:
    concurrency: 32
    window: 200

steps:
  - connect
  - expect_outages:
      at_least: ${SOAK_OUTAGES}
      longest: ${SOAK_LONGEST_OUTAGE}
  - group:
      name: Store a backlog
      steps:
        - publish:
            to: backlog
            count: ${SOAK_BACKLOG}
  - start_workers: [live]
  - group:
      name: Publish; restart the broker now
      steps:
        - publish:
            to: live
            count: ${SOAK_MESSAGES}
            rate: ${SOAK_RATE}
  - start_workers: [backlog]
  - drain: soak
  - check:
      name: Every message accounted for
      accounting: complete
      settle_rate: ">= 100%"
  - check:
      name: Only work in doubt came again
      execution_amplification: "<= in_flight"
      delivery_amplification: "<= in_flight"
  - check:
      settlements_lost: 0
