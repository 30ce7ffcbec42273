#compdef e2c
# Completion for e2c, which itself says what may come next.

local -a offers before
before=("${(@Q)words[2,CURRENT-1]}")
compset -P 1 '--*=' && before+=("${IPREFIX%=}")
offers=(${(f)"$(${(Q)words[1]} __complete "${before[@]}" "$PREFIX" 2>/dev/null)"})
case $offers[1] in
:files) _files ;;
:folders) _files -/ ;;
*) _describe e2c offers ;;
esac
