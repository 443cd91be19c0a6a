# shellcheck shell=bash
# What the launchers share. $MPDIST names another build of the program.

launch=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
program=${MPDIST:-${launch%/*}/mpdist}

say() { printf 'launch/%s: %s\n' "${name:-${0##*/}}" "$*" >&2 || true; }
refuse() {
    say "$*"
    exit 2
}

need_program() {
    [[ -f $program && -x $program ]] || refuse "there is no program $program; launch/setup builds it"
    [[ $program == /* ]] || program=$PWD/$program
}

# need_number OPTION VALUE LEAST
need_number() {
    local LC_ALL=C
    if ! [[ $2 =~ ^(0|[1-9][0-9]{0,5})$ ]] || (($2 < $3)); then
        refuse "$1 takes a whole number from $3 to 999999, not '$2'"
    fi
}

# mpirun and srun would start what follows a lone colon as another program.
need_plain_arguments() {
    local argument
    for argument; do
        [[ $argument != : ]] || refuse "a lone : cannot be passed on to the ranks; write --OPTION=: or ./:"
    done
}

# Whether these arguments of mpdist start a run, which has something to save.
trains() { [[ -f $1 || $1 == train || $1 == -- ]]; }

# Spells out ~/, and keeps a path from passing for an option or for YAML.
plain_path() {
    case $1 in
    \~ | \~/*) printf '%s\n' "$HOME${1:1}" ;;
    '' | [[:alnum:]/.]*) printf '%s\n' "$1" ;;
    *) printf '%s\n' "./$1" ;;
    esac
}

# A config's name as mpdist takes it: without its folder and its ending.
config_name() {
    local base=${1##*/}
    [[ $base != *[!.]*.* ]] || base=${base%.*}
    printf '%s\n' "$base"
}

# Copies its input as UTF-8, with plain line ends and without byte order marks. Fails on broken UTF-16.
as_plain_text() {
    local start decode=(cat)
    start=$(dd bs=1 count=2 status=none | od -An -to1)
    case $start in
    ' 377 376' | *' 000') decode=(iconv -f UTF-16LE -t UTF-8) ;;
    ' 376 377' | ' 000 '*) decode=(iconv -f UTF-16BE -t UTF-8) ;;
    esac
    { printf '%b' "${start// /\\0}" && cat; } | "${decode[@]}" | LC_ALL=C sed 's/^\xef\xbb\xbf//; s/\r$//; s/\r/\n/g; s/\x00/?/g'
    return "${PIPESTATUS[1]}"
}

# run_setting KEY ARGUMENT...: the value of run.KEY under these arguments of any mpdist command. It fails, with
# mpdist's message, where they are not valid settings.
run_setting() {
    local key=run.$1 config=() settings=() own=() argument
    for argument in "${@:2}"; do
        if [[ $argument == "$key="* ]]; then
            own=("$argument")
        elif [[ ${#config[@]} == 0 && -f $argument ]]; then
            config=("$argument")
        elif [[ $argument =~ ^[a-z]+\.[a-z0-9_.]+= ]]; then
            settings+=("$argument")
        fi
    done
    ((${#own[@]} > 0)) || own=("${config[@]}" "${settings[@]}")
    "$program" keys --get "$key" -- "${own[@]}" </dev/null
}

# The PCI addresses of the GPUs that mpdist would use on this host with these arguments, in CUDA's order.
list_gpus() {
    command -v nvidia-smi >/dev/null && [[ $(run_setting device "$@" 2>/dev/null) != cpu ]] || return 0
    { nvidia-smi --query-gpu=index,uuid,pci.bus_id --format=csv,noheader 2>/dev/null || true; } |
        awk -F ', *' -v visible="${CUDA_VISIBLE_DEVICES-all}" '
            NF == 3 { count++; number[count] = $1; uuid[count] = $2; address[count] = $3 }
            END {
                for (i = 1; visible == "all" && i <= count; i++) print address[i]
                for (w = 1; w <= split(visible, wanted, ","); w++) {
                    found = wanted[w] ~ /^MIG-/ ? "unknown" : ""
                    for (i = 1; i <= count; i++)
                        if (wanted[w] == number[i] || (wanted[w] ~ /^GPU-/ && index(uuid[i], wanted[w]) == 1))
                            found = address[i]
                    if (found == "") break
                    print found
                }
            }'
}

# Prints "HOST SLOTS" for each host of a host file, with 0 slots where the file does not say.
# It takes Open MPI's, MPICH's and PBS's forms, and what Windows editors add: marks, returns, UTF-16.
read_hosts() {
    [[ -r $1 && ! -d $1 ]] || refuse "cannot read the host file $1"
    [[ ! -f $1 ]] || (($(wc -c <"$1") <= 16 << 20)) || refuse "the host file $1 is over the limit of 16 MiB"
    head -c 16M <"$1" | { as_plain_text || echo '(broken UTF-16)'; } | LC_ALL=C FILE=$1 awk '
        function refuse(why) { print ENVIRON["FILE"] why >"/dev/stderr"; refused = 1; exit 2 }
        length > 4096 { refuse(":" NR ": the line is over the limit of 4096 bytes") }
        { sub(/#.*/, ""); line = $0; gsub(/[ \t]*=[ \t]*/, "="); sub(/[ \t]+max[-_]slots=[0-9]+/, "") }
        NF == 0 { next }
        {
            if ($1 ~ /^[^:]+:[0-9]+$/) sub(/:/, " ")
            sub(/[ \t](slots|cpus?|count)=/, " ")
            if ($1 !~ /^([A-Za-z0-9_][-A-Za-z0-9_.]*@)?[A-Za-z0-9_][-A-Za-z0-9_.]*$/ || NF > 2 || (NF == 2 && $2 !~ /^[1-9][0-9]*$/))
                refuse(":" NR ": expected HOST, HOST slots=N or HOST:N, with N from 1 up, not: " line)
            if (!($1 in slots)) order[++count] = $1
            told[$1] = NF == 2 || ($1 in slots)
            slots[$1] += NF == 2 ? $2 : 1
            if ((total += NF == 2 ? $2 : 1) > 999999) refuse(":" NR ": the slots are over the limit of 999999 in all")
        }
        END {
            if (refused) exit 2
            if (!count) refuse(": the host file names no host")
            for (i = 1; i <= count; i++) print order[i], told[order[i]] ? slots[order[i]] : 0
        }'
}
