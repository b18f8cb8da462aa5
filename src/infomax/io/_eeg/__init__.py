"""EEG and MEG recordings. Importing any of these modules imports MNE.

reading     describes what MNE has opened, and gives it back with new values
edf, brainvision, eeglab, fif
            each opens its format, patches a copy of it, and writes a new file
formats     chooses among them, and checks that what was written reads back the same
"""
