#!/usr/bin/env bash
# Usage: sbatch [--nodes N --gpus-per-node G --cpus-per-gpu C --mem-per-gpu M --time T ...] launch/slurm.sbatch CONFIG [key=value...]
# Trains on the whole allocation: one rank for each task asked for, else for each GPU, else for each node.
# Ahead of the time limit, and when preempted, the run saves and goes back in the queue. See docs/nodes.md.
#SBATCH --job-name=mpdist
#SBATCH --output=mpdist-%j.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
set -eu
name=slurm.sbatch
trap : USR1 # in a short job the warning may come before there is anything to save
if [[ -z ${SLURM_JOB_ID-} ]]; then
    echo "launch/$name: submit this with sbatch, or use launch/run without Slurm" >&2
    exit 2
fi

job_field() { scontrol show job "$SLURM_JOB_ID" | LC_ALL=C sed -nE "s|^(.* )?$1=($2).*|\2|p" | head -n 1; }

# Slurm runs a copy of this file, so its own path says nothing.
submitted=$(job_field Command ".*/$name")
for folder in "${MPDIST_ROOT:+$MPDIST_ROOT/launch}" "$(dirname "$(readlink -f "${submitted:-$0}")")" "$PWD/launch"; do
    [[ -f $folder/common.sh ]] && break
done
if [[ ! -f $folder/common.sh ]]; then
    echo "launch/$name: cannot find mpdist's folder; name it in MPDIST_ROOT" >&2
    exit 2
fi
# shellcheck source=launch/common.sh
. "$folder/common.sh"
# shellcheck source=launch/supervise.sh
. "$launch/supervise.sh"
need_program
(($# > 0)) || refuse "usage: sbatch [OPTION...] launch/$name CONFIG [key=value...]"
restarts=${MPDIST_RESTARTS:-3}
need_number MPDIST_RESTARTS "$restarts" 0
need_plain_arguments "$@"
trains "$1" || restarts=none

# srun, not mpirun: Slurm sends SIGTERM to the job's tasks, and mpirun's daemons would die of it.
pmix=${SLURM_MPI_TYPE:-$(srun --mpi=list 2>&1 | grep -Eo 'pmix(_v[0-9]+)?' | head -n 1 || true)}
[[ -n $pmix ]] || refuse "this Slurm lacks PMIx (srun --mpi=list); call launch/run from a batch script instead"
srun=(srun "--mpi=$pmix" --kill-on-bad-exit=1 --cpu-bind=none --export=ALL)
gpus=$(list_gpus "$@" | wc -l)
# NCCL needs every rank to see its neighbours' GPUs. Only a job that binds them gets the option, because with it
# Slurm also unsets CUDA_VISIBLE_DEVICES, which may be all that keeps the ranks off other jobs' GPUs.
if [[ -n ${SLURM_GPUS_PER_TASK-}${SLURM_NTASKS_PER_GPU-}${SLURM_GPU_BIND-} ||
    ${SLURM_TRES_PER_TASK-}${SLURM_TRES_BIND-} == *gpu* ]]; then
    srun+=(--gpu-bind=none)
fi
if [[ -z ${SLURM_NTASKS-} ]] && ((gpus > 1)); then
    srun+=("--ntasks=$((gpus * SLURM_JOB_NUM_NODES))" "--ntasks-per-node=$gpus")
    if ((SLURM_CPUS_ON_NODE < gpus)); then
        say "warning: $gpus ranks share $SLURM_CPUS_ON_NODE CPU(s) on each node, which starves the GPUs;" \
            "submit with --cpus-per-gpu 8 --mem-per-gpu 64G, or what the nodes have"
        srun+=(--overcommit)
    fi
fi

end_reason() {
    local folder
    folder=$(run_setting dir "$@" 2>/dev/null) || true
    if [[ -f $folder/metrics.jsonl ]]; then
        tail -n 1 "$folder/metrics.jsonl" | sed -nE 's/.*"reason": *"([a-z_]+)".*/\1/p'
    elif ((code == 0)); then
        say "cannot find $folder/metrics.jsonl, which tells whether to requeue; put run.dir on the command line"
    fi
}

# Whether the run ended only because the job has to.
was_cut_short() {
    [[ $restarts != none ]] || return 1
    case $code:$(end_reason "$@") in
    0:signal | 0:time_limit) return 0 ;;
    0: | 1:*) [[ -n $stopping ]] ;;
    *) return 1 ;;
    esac
}

code=0
supervise "$restarts" "${srun[@]}" "$launch/bind" "$program" "$@" || code=$?
# A job that is no longer running was cancelled, or Slurm is requeueing it already.
if was_cut_short "$@" && [[ $(job_field JobState '[A-Z_]+') == RUNNING ]]; then
    say "the run is not finished; requeueing job $SLURM_JOB_ID"
    scontrol requeue "$SLURM_JOB_ID" || say "Slurm refused; submit the same command again to resume"
fi
exit "$code"
