"""The shape tests of Geirhos et al. (2019): cue conflict, edges and silhouettes."""
