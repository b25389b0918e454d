mkdir -p tree/emptied/deep tree/shared
touch 'tree/emptied/deep/a b' tree/shared/old tree/shared/kept tree/-rf
printf 'emptied/deep/a b\0shared/old\0-rf\0absent\0' | script "$PWD/tree"
same "$(cd tree && find . | sort | xargs)" ". ./shared ./shared/kept"
