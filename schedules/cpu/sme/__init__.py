"""Products of matrices on the Scalable Matrix Extension (SME) of Armv9."""
