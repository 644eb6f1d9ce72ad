"""Limits on the victim search. They count trial placements, not time, so that plans are reproducible."""

FEW_CANDIDATES = 48  # up to this many, the exact search also runs for the whole job
FEW_PODS = 12  # up to this many, the whole job is placed again at each priority and for each reprieve

TRIES_PER_EXACT_SEARCH = 64  # sets of victims on one node or under one limit; then the choice is greedy
TRIALS_TO_FIND = 1000  # for one pod, before it is given up
TRIALS_TO_IMPROVE = 400  # shared among the job's pods, to look for a cheaper node than the first found
TRIALS_FOR_EXACT_SEARCH = 1600  # for the exact search for a whole job
TRIALS_PER_SEARCH = 3000  # past this many, only the highest priority is still tried
TRIALS_TO_FIND_A_DOMAIN = 12_000
TRIALS_TO_IMPROVE_A_DOMAIN = 1500

MANY_CANDIDATES = 1000  # above this many, a job backs off after a long search that fails
TRIALS_BEFORE_BACKOFF = 200
BACKOFF_PER_TRIAL = 0.02  # in seconds
LONGEST_BACKOFF = 60.0
SEARCHES_BEFORE_A_WINDOW = 16  # searches for victims that stop before a maintenance window keeps the job out
