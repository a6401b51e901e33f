-- Fingerprints of files, and comparisons.
SELECT 1;
