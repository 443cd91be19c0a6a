# shellcheck shell=bash
# Completes mpdist's commands, options and keys from the program's own help, and otherwise file names.
_mpdist() {
    local program=$1 word=$2 choices
    if [[ $word == -* ]]; then
        choices=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][-a-z]*' | sort -u)
    elif ((COMP_CWORD == 1)); then
        choices=$("$program" --help 2>/dev/null | sed -nE 's/^  ([a-z]+)  .*/\1/p')
    elif [[ -n $word && $3 != = && ${COMP_WORDS[1]} != predict ]]; then
        choices=$("$program" keys 2>/dev/null | sed -nE 's/^ *([a-z]+\.[a-z_]+)\b.*/\1=/p')
    fi
    mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
    if [[ $word != -* && $word != = ]]; then
        compopt -o filenames 2>/dev/null
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$word")
    fi
}
complete -o default -F _mpdist mpdist
