# shellcheck shell=bash
# Completion for e2c, which itself says what may come next.

_e2c() {
    local current=${COMP_WORDS[COMP_CWORD]} line
    local -a before=("${COMP_WORDS[@]:1:COMP_CWORD-1}")
    [[ $current == = ]] && current=
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        :files) compopt -o default ;;
        :folders) compopt -o dirnames ;;
        "$current"*) COMPREPLY+=("${line%%:*}") ;;
        esac
    done < <("$1" __complete "${before[@]}" "$current" 2>/dev/null)
}

complete -F _e2c e2c
