# shellcheck shell=bash
# Completion for ringctl. Commands, options and operands are read from its --help, as it is typed.

# offer WORDS: those that begin with the word being typed. A daemon's words are never expanded.
_ringctl_offer() {
    local word
    while IFS= read -r word; do
        [[ -z $word || $word != "${COMP_WORDS[COMP_CWORD]}"* ]] || COMPREPLY+=("$word")
    done <<<"$1"
}

_ringctl_kernels() {
    timeout 2 "$1" list 2>/dev/null | sed -nE 's/^([a-z_][a-z0-9_]*)( .*)?$/\1/p'
}

_ringctl() {
    local program=${1/#\~/$HOME} command='' help='' at word operands=0 wanted
    COMPREPLY=()
    for ((at = 1; at < COMP_CWORD; at++)); do
        word=${COMP_WORDS[at]}
        if [[ $word == -* ]]; then
            [[ $help == *"  $word "[A-Z]* ]] || continue
            [[ ${COMP_WORDS[at + 1]} != = ]] || ((at += 1))
            ((++at < COMP_CWORD)) || return 0 # its value is being typed
            # bash splits NAME=VALUE and tcp://HOST:PORT at each = and :
            while [[ ${COMP_WORDS[at + 1]} == [=:] ]]; do ((at += 2)); done
        elif [[ $command ]]; then
            ((operands += 1))
        elif [[ $word != help ]]; then
            command=$word
            help=$("$program" "$command" --help 2>/dev/null)
        fi
    done

    if [[ ! $command ]]; then
        _ringctl_offer "$("$program" --help | sed -nE 's/^  ([a-z][a-z-]*).*/\1/p')"
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        _ringctl_offer "$(sed -nE 's/^  (--[a-z-]+).*/\1/p' <<<"$help")"
    else
        read -ra wanted <<<"${help#*'[OPTION]...'}"
        case ${wanted[operands]:-} in
        KERNEL* | '[KERNEL'*) _ringctl_offer "$(_ringctl_kernels "$program")" ;;
        [a-z]*) _ringctl_offer "${wanted[operands]//|/$'\n'}" ;;
        esac
    fi
    return 0
}

# With nothing to offer, bash offers files.
complete -o default -F _ringctl ringctl
