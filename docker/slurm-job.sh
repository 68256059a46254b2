#!/bin/bash
# Trains on three nodes until the job is done. After a crash or a hang it starts again in place.
# Before the time limit it saves, and goes back to the queue.
#   sbatch --gpus-per-node=8 --time=4:00:00 slurm-job.sh [TRAINIT OPTION]... python train.py
# docs/recipes.md has the options and the settings for each trainer.
#SBATCH --job-name=train
#SBATCH --nodes=3
# One trainit on each node, which starts a worker for each GPU.
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
# A requeued job keeps the log of its earlier runs.
#SBATCH --open-mode=append
set -euo pipefail

(($#)) || set -- python train.py
PAUSED=75
# A script that never saves would otherwise go round for ever.
MOST_REQUEUES=100
requeues=${SLURM_RESTART_COUNT:-0}
# In a job array, one element's SLURM_JOB_ID names the whole array.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}

# Other users' jobs share the network. srun passes this secret to every node.
TRAINIT_LINK_TOKEN=$(head -c 32 /dev/urandom | base64)
export TRAINIT_LINK_TOKEN

# Slurm sets SLURM_JOB_END_TIME only from 23.02 on. A job without a limit may have none.
end=${SLURM_JOB_END_TIME:-$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$job" --format=%e)}
if [[ $end =~ ^[0-9]+$ ]]; then
    export SLURM_JOB_END_TIME=$end
    # Allow for your slowest step and your slowest save.
    export TRAINIT_STOP_BEFORE=${TRAINIT_STOP_BEFORE:-5m}
fi

# Slurm replaces no task that has gone, so the others get only a minute more. Killing them at once
# could turn their 75 into 137, and srun reports the highest status.
status=0
srun --kill-on-bad-exit=0 --wait=60 trainit --nproc gpu --keep-alive \
    --log-dir "logs/$SLURM_JOB_ID.$requeues" "$@" || status=$?

# scancel ends this script before it gets here.
if ((status == PAUSED && requeues < MOST_REQUEUES)); then
    scontrol requeue "$job"
fi
exit "$status"
