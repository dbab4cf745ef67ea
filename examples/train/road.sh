#!/usr/bin/env bash
# The whole road on a CPU: eval -> filter -> SFT -> RL -> eval. It needs the `train` extra.
#     examples/train/road.sh NEW_FOLDER
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir "${1:?Name a new folder for the traces and the models.}"
cd "$1"
export TASKAPPS_HOME=$PWD TASKAPPS_APPS=math
base=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
app_port=${APP_PORT:-8101}
model_port=${MODEL_PORT:-8102}
app_url=http://127.0.0.1:$app_port
trap 'kill $(jobs -p) 2>/dev/null' EXIT

# start PORT COMMAND...: run a server in the background, and wait until it listens.
start() {
    local port=$1
    shift
    "$@" --port "$port" >"port-$port.log" 2>&1 &
    until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
        kill -0 $! 2>/dev/null || { cat "port-$port.log" >&2; exit 1; }
        sleep 0.5
    done
}

# play RUN OPTION...: evaluate the model that is being served.
play() {
    taskapps eval --config "$here/road-eval.toml" --url "$app_url" \
        --inference-url "http://127.0.0.1:$model_port/v1" --model "$1" --run "$@"
}

stop_last() { kill $! && wait $! || true; }

start "$app_port" taskapps serve

# 1. Measure the model on the test split, and let it try the training problems.
start "$model_port" taskapps serve-model "$base"
play base
play attempts --split train --seeds 0-203 --repeats 1
stop_last

# 2. Keep its right answers.
taskapps filter --run attempts --min-official-score 1 --output right.jsonl

# 3. Teach it those.
taskapps train --config "$here/road-sft.toml" --model "$base" --data right.jsonl --output sft

# 4. Go on with GRPO.
taskapps train --config "$here/sums.toml" --model sft/model --task-url "$app_url" --output rl \
    --set training.iterations_per_epoch="${STEPS:-15}" --set evaluation.every_n_iters=0

# 5. Measure the saved model, and compare.
start "$model_port" taskapps serve-model rl/model
play trained
taskapps compare base trained
