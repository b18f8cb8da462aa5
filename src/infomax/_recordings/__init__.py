"""Between a recording's file and ICA: prepare it, place its electrodes, suggest and clean."""
