# Lets `git commit` work in a new box. Any identity of the image, the repository or the environment
# wins, since the system's config is the weakest. A box that cannot have this is still of use.
command -v git > /dev/null || exit 0
git config user.name > /dev/null || git config --system user.name modalbox
git config user.email > /dev/null || git config --system user.email "${EMAIL:-modalbox@localhost}"
exit 0
