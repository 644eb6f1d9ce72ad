# Every setting, at its default.
policy: default              # or best-fit, fgd, spread
preemptibleByDefault: false
borrowing: preemptible       # or anyone
maxProtection: 24h
holdAfter: 5m
maxHeld: 0.1
usageHalfLife: 168h          # 0s leaves past usage out
maxMovesPerHour: 0
coexist: false
ignoredResources: []
numaScoring: LeastNUMANodes  # or LeastAllocated, MostAllocated, BalancedAllocation
timeZone: UTC
revocableZones: {}           # such as night: "22:00-06:00"
zoneEvictionPeriod: 1m
defaultQueue: default
exclusiveNodeGroups: false
preempt: true
reclaim: true
emptyClosedZones: true
holds: true
autoscaling: true
strictOrder: false
