#!/usr/bin/env bash
# Everything that needs a GPU, from the source tree, in under 9 minutes and with no network.
#
#   bench/gpu.sh [DIRECTORY]      write logs and figures to DIRECTORY (bench/results)
#   bench/gpu.sh small DIRECTORY  the same steps on the CPU, at sizes too small to time
#   bench/gpu.sh wheels           first, with a network: download into .whl what GPU hosts lack
#
# $PYTHON (python3) needs the packages that bench/stock_environment.py lists.
set -uo pipefail
python=${PYTHON:-python3}
mode=full
if [[ ${1:-} == small || ${1:-} == wheels ]]; then
    mode=$1
    shift
fi
[[ $mode != small ]] || : "${1:?the small mode needs an output directory}"
output_directory=$(realpath -m "${1:-$(dirname "$0")/results}")
cd "$(dirname "$0")/.." || exit

if [[ $mode == wheels ]]; then
    rm -rf .whl
    exec "$python" -m pip download --no-deps --only-binary=:all: --platform any --dest .whl \
        array-api-compat natsort tabulate silhouette-upper-bound==0.1.2
fi

site=$(mktemp -d) && mkdir -p "$output_directory" || exit
trap 'rm -rf "$site"' EXIT
for name in gpu.log tests.log targets.jsonl; do : >"$output_directory/$name"; done
export PYTHONPATH=$PWD:$site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

# Warnings from the machine's own plugins and library versions must not stop a run.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
pytest=("$python" -m pytest --tb=short -p no:cacheprovider
    -W default::DeprecationWarning -W default::FutureWarning)
measure=("${pytest[@]}" -q -W default --figures "$output_directory/targets.jsonl")
tests=("${pytest[@]}" -v -m gpu --continue-on-collection-errors --maxfail=40)
compare=("$python" bench/compare.py --out "$output_directory" --keep-caches)

if [[ $mode == small ]]; then
    export CUDA_VISIBLE_DEVICES=
    measure+=(--gpu=cpu-fallback)
    tests+=(--keep-gpu-cases)
    compare+=(--n 200 400 --large-n --d 8 --metric euclidean --dtype float32)
    workers=1
else
    measure+=(--gpu=required)
    tests+=(--require-gpu)
    compare+=(--large-n 40000 160000 640000 --d 32 256 --call-seconds 2)
    workers=$(($(nproc) > 16 ? 8 : $(nproc) / 2))
fi
# Most of a test's time is spent compiling kernels, which processes can do in parallel.
if "$python" -c "import xdist" 2>/dev/null; then
    parallel=(-p xdist --numprocesses "$workers")
else
    parallel=()
fi

outcomes=()
all_passed=true

# run_step NAME DEADLINE LOG COMMAND...
# A deadline counts from the script's start, so a step inherits the time that earlier ones left.
run_step() {
    local name=$1 deadline=$2 log=$output_directory/$3 start=$SECONDS outcome
    shift 3
    echo "== $name" | tee -a "$log"
    # On SIGINT, unlike SIGTERM, pytest still prints its failures.
    timeout --signal=INT --kill-after=8 $((deadline > start ? deadline - start : 1)) "$@" 2>&1 |
        tee -a "$log" | grep --line-buffered -vE '^(\[gw[0-9]+\]|tests/\S+::|$)'
    case ${PIPESTATUS[0]} in
    0) outcome=passed ;;
    124) outcome="timed out" ;;
    137) outcome=killed ;;
    *) outcome=FAILED ;;
    esac
    [[ $outcome == passed ]] || all_passed=false
    outcomes+=("$name: $outcome, $((SECONDS - start)) s")
    echo "== ${outcomes[-1]}" >>"$output_directory/gpu.log"
}

run_step packages 15 gpu.log "$python" bench/offline_packages.py .whl "$site"
run_step doctor 90 gpu.log "$python" -m gpubound doctor
run_step agreement 135 gpu.log "${measure[@]}" bench/test_gpu_agreement.py
run_step targets 265 gpu.log "${measure[@]}" bench/test_gpu_targets.py
run_step "kernel tests" 325 tests.log env OMP_NUM_THREADS=2 "${tests[@]}" "${parallel[@]}" \
    tests/test_gpu_kernels.py
run_step "other tests" 400 tests.log env OMP_NUM_THREADS=2 "${tests[@]}" "${parallel[@]}" \
    tests --ignore tests/test_gpu_kernels.py
run_step comparison 470 gpu.log "${compare[@]}" --total-seconds $((455 - SECONDS))
if [[ $mode == full ]] && command -v compute-sanitizer >/dev/null; then
    # Without its pool, each of Torch's arrays has its own bounds.
    run_step sanitizer 520 gpu.log env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
        compute-sanitizer --tool memcheck --error-exitcode 1 "${tests[@]}" \
        tests/test_gpu_kernels.py -k "torch-cuda-tuned and unfenced"
else
    outcomes+=("sanitizer: skipped, since it needs a GPU and compute-sanitizer")
fi

printf '\n== summary\n' | tee -a "$output_directory/gpu.log"
{
    cat "$output_directory/targets.jsonl"
    grep -E '^=+ .* in [0-9.]+s' "$output_directory/tests.log"
    printf '%s\n' "${outcomes[@]}"
} | tee -a "$output_directory/gpu.log"
$all_passed
